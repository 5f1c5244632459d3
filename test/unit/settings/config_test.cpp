// What holds for every kind of file: changes, saving and limits. Also the samples and the manual.

#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <random>

#include "support/files.hpp"
#include "support/text.hpp"
#include "unit/settings/reading.hpp"

namespace ulnet::test {
namespace {

namespace fs = std::filesystem;

std::string sample(const std::string& name) {
    return file_text(source_path("config/samples/" + name));
}

std::string repeated(const std::string& text, std::size_t count) {
    std::string all;
    while (count-- > 0) all += text;
    return all;
}

TEST(Changes, ABrokenFileChangesNothingAndIsTheOneNamed) {
    Config config = read(sample("lnet.conf"));
    const std::string before = config.to_yaml();
    const auto parsed = parse(config, {sample("modprobe.conf"), sample("shm.conf") + "oops: 1\n"});
    ASSERT_FALSE(parsed);
    EXPECT_EQ(parsed.error().code, Errc::invalid_argument);
    EXPECT_TRUE(parsed.error().message.starts_with("b:"));
    EXPECT_EQ(config.to_yaml(), before);
}

TEST(Changes, ALaterFileReplacesWhatItNamesAndLeavesTheRest) {
    Config config = read(sample("lnet.conf"));
    ASSERT_TRUE(parse(config, {"net: [{net type: o2ib, interfaces: ib1}]\n"
                               "route: [{net: o2ib1, gateway: 192.0.2.2@o2ib, priority: 3}]\n"
                               "peer: [{primary nid: 192.0.2.10@o2ib}, {nid: 192.0.2.11@o2ib}]\n"
                               "global: {discovery: 0}\n"}));
    EXPECT_EQ(interfaces(config),
              (Lines{"ib0@o2ib,peer_credits=32,conns_per_peer=2,timeout=20", "ib1@o2ib"}));
    EXPECT_EQ(routes(config), (Lines{"o2ib1 192.0.2.1@o2ib 1 0", "o2ib1 192.0.2.2@o2ib -1 3"}));
    EXPECT_EQ(peers(config), (Lines{"multi 192.0.2.10@o2ib", "multi 192.0.2.11@o2ib"}));
    EXPECT_EQ(config.settings().global.transaction_timeout, 50U);
    expect_round_trip(config);
}

TEST(Changes, ANodesSettingsReplaceTheServedPartAndKeepTheIgnored) {
    Config config = read(
        "options lnet networks=tcp(eth0),o2ib(ib0[1],ib1) "
        "routes=\"o2ib1 192.0.2.[1-2]@o2ib; o2ib2 203.0.113.1@tcp\"");
    const std::string before = config.to_yaml();
    Settings settings = config.settings();
    config.update(settings);
    EXPECT_EQ(config.to_yaml(), before);

    settings.interfaces[1] = parse_interface("4@shm").value();
    settings.routes.pop_back();
    config.update(settings);
    EXPECT_TRUE(config.settings() == settings);
    EXPECT_EQ(ignored(config), "the net tcp, routes through tcp, CPT");
    expect_round_trip(config);
}

TEST(Changes, ACopyIsIndependent) {
    const Config original = read(sample("shm.conf"));
    Config copy = original;
    ASSERT_TRUE(copy.add_interface("1@shm,peer_credits=9"));
    EXPECT_EQ(interfaces(copy), Lines{"1@shm,peer_credits=9"});
    copy = original;
    EXPECT_EQ(interfaces(copy), Lines{"1@shm,peer_credits=32,domain=sample"});
}

template <class Owner>
void randomise(Owner& owner, std::span<const TunableInfo> tunables, std::mt19937& random) {
    const Lines values{"0",       "1",  "7",  "32",  "255",  "1024",
                       "2097152", "-1", "on", "off", "poll", ""};
    for (const auto& tunable : tunables) {
        // Those that are out of range change nothing.
        std::ignore = set_tunable(owner, tunable.name, values[random() % values.size()]);
    }
}

TEST(RoundTrip, AnyValidSettingsComeBackTheSame) {
    const Lines specs{"ib0@o2ib",         "1@shm", "ib1@o2ib",
                      "192.0.2.21@o2ib1", "2@shm", "10.0.0.1@o2ib"};
    for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
        SCOPED_TRACE(seed);
        std::mt19937 random{seed};
        Settings settings;
        for (const auto& spec : specs) {
            if (random() % 3 == 0) continue;
            auto& interface = settings.interfaces.emplace_back(parse_interface(spec).value());
            if (random() % 2 == 0) randomise(interface.tunables, interface_tunables(), random);
            const Nid other = Nid::of(interface.net, random());
            settings.routes.push_back({Net::of(NetType::tcp, random() % 4), other,
                                       static_cast<int>(random() % 255 + 1),
                                       static_cast<unsigned>(random())});
            settings.peers.push_back(
                {{other, Nid::of(Net::of(NetType::tcp), random())}, random() % 2 == 0});
        }
        randomise(settings.global, global_tunables(), random);
        randomise(settings.limits, limit_tunables(), random);
        ASSERT_TRUE(validate(settings));
        Config config = read(seed % 2 == 0 ? "" : "options ko2iblnd service=1 tos=3 domain=x");
        config.update(settings);
        expect_round_trip(config);
    }
}

TEST(RoundTrip, TextStaysText) {
    for (const std::string name :
         {"no", "Null", "1e3", "007", "0x10", "a:#b", "*x", "{a}", "\"'\\"}) {
        Settings settings{.interfaces = {{.net = Net::of(NetType::o2ib), .name = name}}};
        settings.interfaces[0].tunables.domain = "on";
        Config config;
        config.update(settings);
        EXPECT_TRUE(contains(config.to_yaml(), " 0: \""));
        EXPECT_TRUE(contains(config.to_yaml(), "domain: \"on\""));
        expect_round_trip(config);
    }
    const Config config =
        read(R"(global: {"a\nnet: b": "\e[2J\u2028\n- x: \u00e9 # y", "<<": ~x, "null": 1})");
    EXPECT_EQ(config.warning().find('\n'), std::string::npos);
    EXPECT_TRUE(contains(config.to_yaml(), R"("a\nnet: b": "\x1b[2J\u2028\n- x: é # y")"));
}

TEST(RoundTrip, ADamagedFileIsRefusedWithItsLineOrIsReadConsistently) {
    const std::string marks = "\n \t:-#[](),;@*&\"'\\=019";
    std::mt19937 random{1};
    unsigned accepted = 0;
    for (const auto* name : {"lnet.conf", "modprobe.conf", "shm.conf"}) {
        const std::string whole = sample(name);
        for (int round = 0; round < 1000 && !HasFailure(); ++round) {
            std::string text = whole;
            for (int i = 0; i < 2; ++i) {
                text.replace(random() % text.size(), random() % 3, random() % 2,
                             marks[random() % marks.size()]);
            }
            SCOPED_TRACE(text);
            if (const std::string error = error_of(text); error == "no error") {
                read(text);
                ++accepted;
            } else {
                EXPECT_GT(std::stoi(error.substr(2)), 0) << error;
            }
        }
    }
    EXPECT_GT(accepted, 500U);
}

TEST(Limits, InputPastALimitIsRefused) {
    std::string bomb = "udsp:\n- a0: &a0 [x, x, x, x, x, x, x, x, x]\n";
    for (int i = 1; i < 20; ++i) {
        const std::string name = 'a' + std::to_string(i), last = "*a" + std::to_string(i - 1) + ',';
        bomb.append("  ").append(name).append(": &").append(name);
        bomb.append(" [").append(repeated(last, 9)).append("]\n");
    }
    const std::string route = "- {net: tcp, gateway: \"[1-1000]@shm\"}\n";
    const struct {
        std::string text, cause;
    } cases[] = {
        {std::string(max_config_bytes + 1, '#'), "larger than 16 MiB"},
        {bomb, "aliases expand"},
        {"udsp: &a [*a]", "no anchor"},
        {"udsp: " + std::string(1'000'000, '['), "levels deep"},
        {repeated("- ", 1'000'000), "levels deep"},
        {"peer: [{primary nid: 10.*.*.*@o2ib}]", "more than 1000000 NIDs"},
        {"route:\n" + repeated(route, 1001), "more than 1000000 NIDs"},
        {"route: [{net: tcp, gateway: \"[1-1025]@shm\"}]", "more than 1024 routes"},
        {"peer: [{primary nid: \"[1-33]@shm\"}]", "more than 32 NIDs"},
        {"options lnet networks=o2ib(a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q)", "the most is 16"},
        {"options lnet " + repeated("a ", 200'000), "a line is longer"},
    };
    for (const auto& [text, cause] : cases) EXPECT_TRUE(contains(error_of(text), cause));
    EXPECT_EQ(error_of(std::string(max_config_bytes, '#')), "no error");
}

TEST(Limits, AnEndlessFileIsRefused) {
    EXPECT_TRUE(contains(Config{}.read(Lines{"/dev/zero"}).error().message, "larger than 16 MiB"));
}

class Saving : public testing::Test {
protected:
    Saving() {
        directory = fs::temp_directory_path() / "ulnet-XXXXXX";
        if (mkdtemp(directory.data()) == nullptr) throw std::runtime_error{"no directory"};
        path = directory + "/lnet.conf";
        std::ofstream{path} << "old";
    }
    ~Saving() override { fs::remove_all(directory); }

    auto file_count() const { return std::distance(fs::directory_iterator{directory}, {}); }

    const Config config = read(sample("lnet.conf"));
    std::string directory, path;
};

TEST_F(Saving, ASavedFileLoadsAsTheSameSettings) {
    ASSERT_TRUE(config.save(directory + "/new"));
    Config loaded;
    ASSERT_TRUE(loaded.read(Lines{directory + "/new"}, host));
    EXPECT_TRUE(loaded.settings() == config.settings());
    EXPECT_EQ(file_count(), 2);
}

TEST_F(Saving, AWriteThatFailsHalfWayLeavesTheOldFileAndNoOther) {
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit small{100, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &small);
    const auto saved = config.save(path);
    setrlimit(RLIMIT_FSIZE, &usual);
    std::signal(SIGXFSZ, handler);

    ASSERT_FALSE(saved);
    EXPECT_EQ(saved.error().message, path + ": cannot write it: File too large");
    EXPECT_EQ(file_text(path), "old");
    EXPECT_EQ(file_count(), 1);
}

TEST_F(Saving, ALinkAndTheFilesPermissionsSurvive) {
    const auto private_file = fs::perms::owner_read | fs::perms::owner_write;
    fs::permissions(path, private_file);
    fs::create_symlink("lnet.conf", directory + "/link");
    ASSERT_TRUE(config.save(directory + "/link"));
    EXPECT_TRUE(fs::is_symlink(directory + "/link"));
    EXPECT_EQ(file_text(path), config.to_yaml());
    EXPECT_EQ(fs::status(path).permissions(), private_file);
}

TEST_F(Saving, ABadPathIsNamedWithItsCause) {
    const std::string missing = directory + "/no/file";
    EXPECT_TRUE(contains(config.save(directory).error().message, "not a regular file"));
    EXPECT_EQ(config.save(missing).error().message,
              missing + ": cannot write it: No such file or directory");
    EXPECT_EQ(Config{}.read(Lines{missing}).error().message,
              missing + ": cannot read it: No such file or directory");
    EXPECT_TRUE(contains(Config{}.read(Lines{directory}).error().message, "Is a directory"));
}

TEST(Host, TheLocalFactsIncludeTheLoopback) {
    const auto addresses = HostFacts::local().addresses;
    EXPECT_TRUE(std::any_of(addresses.begin(), addresses.end(), [](const auto& address) {
        return address.interface == "lo" && address.ipv4 == 0x7f000001;
    }));
}

TEST(Samples, EachSaysWhatItsCommentsClaimAndDrawsNoWarning) {
    const Config yaml = read(sample("lnet.conf"));
    EXPECT_EQ(interfaces(yaml), (Lines{"ib0@o2ib,peer_credits=32,conns_per_peer=2,timeout=20",
                                       "ib1@o2ib,peer_credits=32,conns_per_peer=2,timeout=20"}));
    EXPECT_EQ(routes(yaml), (Lines{"o2ib1 192.0.2.1@o2ib 1 0", "o2ib1 192.0.2.2@o2ib 1 0"}));
    EXPECT_EQ(peers(yaml), Lines{"multi 192.0.2.10@o2ib 192.0.2.11@o2ib"});
    const Config options = read(sample("modprobe.conf"));
    EXPECT_EQ(
        interfaces(options).at(1),
        "ib1@o2ib,peer_credits=32,concurrent_sends=64,conns_per_peer=2,tos=106,retry_count=7");
    EXPECT_EQ(routes(options).size(), 4U);
    EXPECT_EQ(read(sample("shm.conf")).settings().limits.operations, 4096U);
    for (const auto& file : fs::directory_iterator{source_path("config/samples")}) {
        EXPECT_EQ(read(file_text(file.path())).warning(), "") << file.path();
    }
}

TEST(Manual, ItsReferenceListsExactlyTheTunablesThatThereAre) {
    const std::string manual = file_text(source_path("doc/configuration.md"));
    for (const auto tunables : {interface_tunables(), global_tunables(), limit_tunables()}) {
        std::string table = "| Name | Default | Values | Meaning |\n|---|---|---|---|\n";
        for (const auto& tunable : tunables) {
            table += "| `" + tunable.name + "` | " + tunable.default_value + " | " + tunable.range +
                     " | " + tunable.summary + " |\n";
        }
        EXPECT_NE((manual + '\n').find(table + '\n'), std::string::npos)
            << "doc/configuration.md should hold:\n"
            << table;
    }
}

}  // namespace
}  // namespace ulnet::test
