#include <ulnet/config.hpp>

#include <fmt/format.h>
#include <ifaddrs.h>
#include <netinet/in.h>

#include <algorithm>
#include <filesystem>

#include "settings/files.hpp"
#include "settings/reading.hpp"
#include "wire/text.hpp"

namespace ulnet {
namespace {

using settings::BrokenFile;
using settings::Reading;

std::string with_private_lines(std::string_view text) {
    std::string shown;
    shown.reserve(text.size());
    for (text = text::without_bom(text); !text.empty();) {
        const auto line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
        text.remove_prefix(line.size());
        const bool marked = line.starts_with(settings::private_line);
        shown += line.substr(marked ? settings::private_line.size() : 0);
    }
    return shown;
}

void read_all(Reading& reading, std::span<const ConfigText> files) {
    std::vector<const ConfigText*> modprobe, yaml;
    for (const ConfigText& file : files) {
        reading.file = file.name;
        if (file.text.size() > max_config_bytes) {
            throw BrokenFile{1,
                             fmt::format("the file is larger than {} MiB", max_config_bytes >> 20)};
        }
        (settings::is_modprobe(file.text) ? modprobe : yaml).push_back(&file);
    }
    // As at boot: the modules are loaded, and then lnetctl changes what it likes.
    read_modprobe(reading, modprobe);
    for (const ConfigText* file : yaml) {
        reading.file = file->name;
        for (const auto& section : settings::parse_yaml(with_private_lines(file->text))) {
            read_section(reading, section);
        }
    }
    resolve_tunables(reading);
}

}  // namespace

HostFacts HostFacts::local() {
    HostFacts host;
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) == 0) {
        const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, freeifaddrs};
        for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
            if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
            const auto* address = reinterpret_cast<const sockaddr_in*>(entry->ifa_addr);
            host.addresses.push_back({entry->ifa_name, ntohl(address->sin_addr.s_addr)});
        }
    }
    std::error_code no_rdma;
    for (const auto& device :
         std::filesystem::directory_iterator{"/sys/class/infiniband", no_rdma}) {
        host.rdma_devices.push_back(device.path().filename());
    }
    return host;
}

struct Config::Parts : settings::Model {
    HostFacts host = HostFacts::local();
};

Config::Config() : parts_{std::make_unique<Parts>()} {}
Config::Config(const Config& other) : parts_{std::make_unique<Parts>(*other.parts_)} {}
Config::~Config() = default;

Config& Config::operator=(const Config& other) {
    if (this != &other) *parts_ = *other.parts_;
    return *this;
}

Result<> Config::read(std::span<const std::string> paths, const HostFacts& host) {
    std::vector<ConfigText> files;
    for (const std::string& path : paths) {
        auto text = settings::read_file(path, max_config_bytes);
        if (!text) return fail(text.error());
        files.push_back({path, std::move(*text)});
    }
    return parse(files, host);
}

Result<> Config::parse(std::span<const ConfigText> files, const HostFacts& host) {
    Parts next = *parts_;
    next.host = host;
    Reading reading{.model = next, .host = host};
    try {
        read_all(reading, files);
    } catch (const BrokenFile& broken) {
        return fail(Errc::invalid_argument,
                    fmt::format("{}:{}: {}", reading.file, broken.line, broken.cause));
    }
    next.select_served(host);
    *parts_ = std::move(next);
    return {};
}

Result<> Config::add_interface(std::string_view spec) {
    auto interface = parse_interface(spec, parts_->defaults);
    if (!interface) return fail(interface.error());
    if (auto added = parts_->add({.settings = std::move(*interface)}); !added) return added;
    parts_->select_served(parts_->host);
    return {};
}

void Config::update(Settings settings) { parts_->replace_served(std::move(settings)); }

const Settings& Config::settings() const noexcept { return parts_->settings; }

const Tunables& Config::defaults() const noexcept { return parts_->defaults; }

std::string Config::warning() const {
    constexpr std::size_t most = 64;
    auto phrases = parts_->ignored();
    if (phrases.empty()) return {};
    if (const std::size_t count = phrases.size(); count > most) {
        phrases.resize(most);
        phrases.push_back(fmt::format("and {} more", count - most));
    }
    return fmt::format("ulnet ignores these parts of the configuration: {}",
                       fmt::join(phrases, ", "));
}

std::string Config::to_yaml() const { return export_yaml(*parts_, parts_->host); }

Result<> Config::save(const std::string& path) const {
    return settings::replace_file(path, to_yaml());
}

}  // namespace ulnet
