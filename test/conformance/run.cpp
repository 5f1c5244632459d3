#include <charconv>
#include <iostream>
#include <string_view>

#include <ulnet/conformance.hpp>

#include "conformance/rig.hpp"

namespace ulnet::conformance {
namespace {

bool read_option(std::string_view argument, std::string_view prefix, unsigned& value) {
    if (!argument.starts_with(prefix)) return false;
    const char* end = argument.data() + argument.size();
    const auto parsed = std::from_chars(argument.data() + prefix.size(), end, value);
    return parsed.ec == std::errc{} && parsed.ptr == end;
}

void read_command_line(std::span<char*> arguments) {
    std::vector<InterfaceSettings> interfaces;
    unsigned patience = options().patience.count();
    for (const std::string_view argument : arguments) {
        if (read_option(argument, "--frames=", options().frames)) continue;
        if (read_option(argument, "--patience=", patience)) continue;
        interfaces.push_back(must(parse_interface(argument)));
    }
    if (interfaces.size() != 2) throw std::runtime_error{"two interfaces are needed"};
    options().a = interfaces[0];
    options().b = interfaces[1];
    options().patience = std::chrono::seconds{patience};
}

}  // namespace

int run(int argc, char** argv, std::function<void()> advance) {
    testing::InitGoogleTest(&argc, argv);
    options().advance = std::move(advance);
    try {
        read_command_line(std::span{argv, argv + argc}.subspan(1));
        if (Side{options().a}.device->traits().lends) register_lending_tests();
    } catch (const std::runtime_error& error) {
        std::cerr << error.what() << "\nusage: " << argv[0]
                  << " [GoogleTest options] [--frames=N] [--patience=SECONDS] SPEC_A SPEC_B\n";
        return 2;
    }
    return RUN_ALL_TESTS();
}

}  // namespace ulnet::conformance
