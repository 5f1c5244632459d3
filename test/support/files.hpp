#pragma once

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>

namespace ulnet::test {

inline std::string file_text(const std::string& path) {
    const std::ifstream file{path};
    if (!file) throw std::runtime_error{"cannot read " + path};
    std::ostringstream text;
    text << file.rdbuf();
    return text.str();
}

inline std::string source_path(const std::string& relative) {
    const char* root = std::getenv("ULNET_SOURCE_DIR");
    return std::string{root != nullptr ? root : "."} + '/' + relative;
}

}  // namespace ulnet::test
