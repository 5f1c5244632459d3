#pragma once

#include <cstddef>
#include <sstream>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace ulnet::test {

inline std::vector<std::byte> from_hex(const std::string& digits) {
    std::vector<std::byte> bytes;
    for (std::size_t at = 0; at < digits.size(); at += 2) {
        bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(at, 2), nullptr, 16)));
    }
    return bytes;
}

struct KernelMessage {
    std::string type;
    std::vector<std::byte> bytes;
};

inline std::vector<KernelMessage> kernel_messages() {
    std::vector<KernelMessage> messages;
    std::istringstream lines{file_text(source_path("test/support/kernel-messages.txt"))};
    for (std::string line, type, digits; std::getline(lines, line);) {
        if (line.starts_with('#') || !(std::istringstream{line} >> type >> digits)) continue;
        messages.push_back({type, from_hex(digits)});
    }
    return messages;
}

}  // namespace ulnet::test
