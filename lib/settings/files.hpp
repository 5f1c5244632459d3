#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <ulnet/error.hpp>

namespace ulnet::settings {

/// Stops a little past `limit` bytes, so that an endless file is seen to be too long.
Result<std::string> read_file(const std::string& path, std::size_t limit);

/// Whole or not at all, even if the machine fails. A link is followed, and permissions are kept.
Result<> replace_file(const std::string& path, std::string_view text);

}  // namespace ulnet::settings
