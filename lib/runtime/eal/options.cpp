#include "runtime/eal/options.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <cctype>
#include <charconv>

namespace ulnet::runtime {
namespace {

/// As getopt reads it: a short option's value may be attached, and a long one may be cut short.
bool spells(std::string_view word, std::string_view option) {
    if (option.size() == 2) return word.starts_with(option);
    const std::string_view name = word.substr(0, word.find('='));
    return name.size() > 2 && option.starts_with(name);
}

/// The CPUs in a list such as `1,4-6`, or a map such as `0@1,(1-2)@(4,5),7`.
CpuList cpus_in_list(std::string_view text) {
    CpuList cpus, item;
    unsigned depth = 0;
    for (std::size_t at = 0; at <= text.size(); ++at) {
        const char symbol = at < text.size() ? text[at] : ',';
        if (symbol == '(') ++depth;
        if (symbol == ')') --depth;
        if (symbol == '@') item.clear();
        if (symbol == ',' && depth == 0) {
            cpus.insert(cpus.end(), item.begin(), item.end());
            item.clear();
        }
        if (std::isdigit(static_cast<unsigned char>(symbol)) == 0) continue;
        unsigned number = CPU_SETSIZE;
        const char* end = std::from_chars(&text[at], text.data() + text.size(), number).ptr;
        const bool ends_range = at > 0 && text[at - 1] == '-' && !item.empty();
        for (unsigned cpu = ends_range ? item.back() + 1 : number;
             cpu < std::min<unsigned>(number, CPU_SETSIZE); ++cpu) {
            item.push_back(cpu);
        }
        item.push_back(number);
        at = end - text.data() - 1;
    }
    return cpus;
}

CpuList cpus_in_mask(std::string_view text) {
    CpuList cpus;
    for (unsigned first = 0; !text.empty(); first += 4, text.remove_suffix(1)) {
        unsigned digit = 0;
        std::from_chars(&text.back(), &text.back() + 1, digit, 16);
        for (unsigned bit = 0; bit < 4; ++bit) {
            if ((digit >> bit & 1) != 0) cpus.push_back(first + bit);
        }
    }
    return cpus;
}

}  // namespace

bool EalOptions::has(std::initializer_list<std::string_view> options) const {
    return std::find_first_of(words_.begin(), words_.end(), options.begin(), options.end(),
                              spells) != words_.end();
}

std::string EalOptions::value_of(std::string_view option) const {
    for (auto word = words_.begin(); word != words_.end(); ++word) {
        if (!spells(*word, option)) continue;
        if (option.size() == 2 && word->size() > 2) return word->substr(2);
        if (const auto equals = word->find('='); equals != std::string::npos) {
            return word->substr(equals + 1);
        }
        if (word + 1 != words_.end()) return word[1];
    }
    return {};
}

Result<> EalOptions::check(const Topology& topology) const {
    if (has({"-h", "--help"})) {
        return fail(Errc::invalid_argument,
                    "EAL's help is not shown here; DPDK's guide lists its options under "
                    "\"EAL parameters\"");
    }
    for (const CpuList& cpus : {cpus_in_list(value_of("-l")), cpus_in_list(value_of("--lcores")),
                                cpus_in_mask(value_of("-c"))}) {
        for (const unsigned cpu : cpus) {
            if (topology.has(cpu)) continue;
            return fail(Errc::invalid_argument,
                        fmt::format("the EAL options name CPU {}, which this process cannot use; "
                                    "choose among {}, or name no cores to have them chosen",
                                    cpu, to_text(thread_cpus())));
        }
    }
    return {};
}

std::vector<std::string> EalOptions::with(const Defaults& defaults) const {
    // This is the one option that may be repeated. The last to match a log type wins.
    std::vector<std::string> words{"--log-level=lib.*:error"};
    if (!names_cores()) words.push_back(fmt::format("--lcores=0@({})", to_text(defaults.cpus)));
    if (!has({"--no-pci", "-a", "--allow", "-b", "--block"})) words.emplace_back("--no-pci");

    // Pools map their own hugepages, so EAL needs none unless the user wants it to manage them.
    const bool keeps_files = has({"--huge-dir", "--huge-unlink", "--legacy-mem", "--proc-type"});
    const bool wants_hugepages =
        !has({"--no-huge"}) &&
        (keeps_files ||
         has({"--in-memory", "--socket-mem", "--socket-limit", "--numa-mem", "--numa-limit",
              "--single-file-segments", "--match-allocations", "--huge-worker-stack"}));
    if (wants_hugepages) {
        if (!keeps_files && !has({"--in-memory"})) words.emplace_back("--in-memory");
    } else {
        if (!has({"--no-huge"})) words.emplace_back("--no-huge");
        if (!has({"--no-shconf", "--in-memory", "--proc-type"})) words.emplace_back("--no-shconf");
        if (!has({"-m"})) words.push_back(fmt::format("-m{}", defaults.heap_megabytes));
    }

    if (!places_telemetry()) {
        words.push_back(defaults.file_prefix.empty() ? "--no-telemetry"
                                                     : "--file-prefix=" + defaults.file_prefix);
    }
    words.insert(words.end(), words_.begin(), words_.end());
    return words;
}

}  // namespace ulnet::runtime
