#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include <ulnet/config.hpp>

namespace ulnet::test {

using Lines = std::vector<std::string>;

inline const HostFacts host{.addresses = {{"lo", 0x7f000001},
                                          {"eth0", 0xcb007105},
                                          {"ib0", 0xc0000214},
                                          {"ib1", 0xc0000215}},
                            .rdma_devices = {"mlx5_0"}};

/// The files are called a, b, c...
inline Result<> parse(Config& config, const Lines& texts, const HostFacts& facts = host) {
    std::vector<ConfigText> files;
    for (const auto& text : texts) files.push_back({{static_cast<char>('a' + files.size())}, text});
    return config.parse(files, facts);
}

inline void expect_round_trip(const Config& config, const HostFacts& facts = host) {
    const std::string yaml = config.to_yaml();
    Config again;
    const auto parsed = parse(again, {yaml}, facts);
    ASSERT_TRUE(parsed) << parsed.error().message << '\n' << yaml;
    EXPECT_TRUE(again.settings() == config.settings()) << yaml;
    EXPECT_TRUE(again.defaults() == config.defaults()) << yaml;
    EXPECT_EQ(again.to_yaml(), yaml);
}

/// Whatever is read must also be valid, and survive being written.
inline Config read_all(const Lines& texts, const HostFacts& facts = host) {
    Config config;
    auto done = parse(config, texts, facts);
    if (done) done = validate(config.settings());
    EXPECT_TRUE(done) << done.error().message;
    expect_round_trip(config, facts);
    return config;
}

inline Config read(const std::string& text, const HostFacts& facts = host) {
    return read_all({text}, facts);
}

inline std::string error_of(const std::string& text) {
    Config config;
    const auto parsed = parse(config, {text});
    return parsed ? "no error" : parsed.error().message;
}

struct Broken {
    std::string text, place, cause;
};

inline void expect_errors(const std::vector<Broken>& cases) {
    for (const auto& [text, place, cause] : cases) {
        const std::string error = error_of(text);
        EXPECT_TRUE(error.starts_with(place) && error.find(cause) != error.npos) << error;
    }
}

/// Each as `--ni` would take it, with the tunables that are not at their defaults.
inline Lines interfaces(const Config& config) {
    Lines lines;
    for (const auto& interface : config.settings().interfaces) {
        lines.push_back(to_string(interface));
        for (const auto& tunable : interface_tunables()) {
            const std::string value = get_tunable(interface.tunables, tunable.name).value();
            if (value != tunable.default_value) lines.back() += ',' + tunable.name + '=' + value;
        }
    }
    return lines;
}

/// Each as "net gateway hops priority".
inline Lines routes(const Config& config) {
    Lines lines;
    for (const auto& [net, gateway, hops, priority] : config.settings().routes) {
        lines.push_back(to_string(net) + ' ' + to_string(gateway) + ' ' + std::to_string(hops) +
                        ' ' + std::to_string(priority));
    }
    return lines;
}

inline Lines peers(const Config& config) {
    Lines lines;
    for (const auto& peer : config.settings().peers) {
        lines.emplace_back(peer.multi_rail ? "multi" : "single");
        for (const Nid nid : peer.nids) lines.back() += ' ' + to_string(nid);
    }
    return lines;
}

/// What the warning lists.
inline std::string ignored(const Config& config) {
    const std::string warning = config.warning();
    return warning.empty() ? "" : warning.substr(warning.find(": ") + 2);
}

}  // namespace ulnet::test
