// usage: fuzzer --target=NAME [--seeds=FOLDER] [libFuzzer's options and files]
//
// --seeds writes the target's seeds there first. With no target, it lists them.

#include <fstream>
#include <string>

#include "fuzz/target.hpp"

namespace {

const ulnet::fuzz::Target* chosen = nullptr;

/// libFuzzer leaves alone the options that start with two dashes.
std::string option(std::span<char*> arguments, std::string_view prefix) {
    for (const std::string_view argument : arguments) {
        if (argument.starts_with(prefix)) return std::string{argument.substr(prefix.size())};
    }
    return {};
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    const std::span arguments{*argv, *argv + *argc};
    const std::string name = option(arguments, "--target=");
    for (const auto* target : ulnet::fuzz::targets) {
        if (name == target->name) chosen = target;
    }
    if (chosen == nullptr) {
        if (!name.empty()) std::fprintf(stderr, "%s is not a target. These are:\n", name.c_str());
        for (const auto* target : ulnet::fuzz::targets) std::puts(target->name);
        std::exit(name.empty() ? 0 : 2);
    }
    if (const std::string folder = option(arguments, "--seeds="); !folder.empty()) {
        unsigned number = 0;
        for (const auto& seed : chosen->seeds()) {
            std::ofstream{folder + "/seed-" + std::to_string(number++)}.write(
                reinterpret_cast<const char*>(seed.data()), std::ssize(seed));
        }
    }
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    chosen->run(std::as_bytes(std::span{data, size}));
    return 0;
}
