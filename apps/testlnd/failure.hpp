#pragma once

/// \file
/// A command that cannot go on throws a Failure. None is ever thrown on a shard.

#include <exception>
#include <type_traits>
#include <utility>

#include <fmt/core.h>

#include <ulnet/error.hpp>

namespace ulnet::testlnd {

struct Failure : std::exception {
    explicit Failure(Error cause) : error{std::move(cause)} {}
    const char* what() const noexcept override { return error.message.c_str(); }

    Error error;
};

template <class... Args>
[[noreturn]] void give_up(Errc code, fmt::format_string<Args...> format, Args&&... args) {
    throw Failure{{code, fmt::format(format, std::forward<Args>(args)...)}};
}

/// For a mistake in what was typed. The command's usage is printed with it.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
    give_up(Errc::invalid_argument, format, std::forward<Args>(args)...);
}

template <class T>
T checked(Result<T> result) {
    if (!result) throw Failure{std::move(result.error())};
    if constexpr (!std::is_void_v<T>) return std::move(*result);
}

}  // namespace ulnet::testlnd
