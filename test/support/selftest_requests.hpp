#pragma once

/// \file
/// Selftest requests as any console might write them, right or wrong.

#include <cstring>
#include <string_view>
#include <vector>

#include "selftest/message.hpp"

namespace ulnet::selftest::requests {

inline constexpr SessionId ours{Nid::of(Net::of(NetType::shm), 90), 1};
inline constexpr SessionId theirs{ours.console, 2};
inline constexpr BatchId first_batch{7};

struct Request {
    Procedure procedure;
    Message message;

    template <class T>
    Request with(Field<T> field, const typename Field<T>::Value& value) const {
        Request changed = *this;
        changed.message.set(field, value);
        return changed;
    }
};

inline Request blank(Procedure procedure) {
    Request request{procedure};
    request.message.make_request(procedure);
    return request;
}

inline Request about(Procedure procedure, SessionId session = ours) {
    return blank(procedure).with(field::session, session);
}

inline Request make(SessionId session = ours, std::string_view name = "first") {
    Name text{};
    name.copy(text.data(), text.size());
    return about(Procedure::make_session, session).with(field::make::name, text);
}

inline Request batch(BatchAction action, std::int32_t test_index = 0) {
    return about(Procedure::batch)
        .with(field::batch::id, first_batch)
        .with(field::batch::action, action)
        .with(field::batch::test_index, test_index);
}

inline Request server_test() {
    return blank(Procedure::test)
        .with(field::test::session, ours)
        .with(field::test::batch, first_batch)
        .with(field::test::procedure, Procedure::brw)
        .with(field::test::loop, 1)
        .with(field::test::concurrency, 1);
}

/// One checked read of 4 KiB.
inline Request client_test(std::uint32_t servers = 1) {
    return server_test()
        .with(field::test::is_client, 1)
        .with(field::test::destinations, servers)
        .with(field::test::operation, wire_read)
        .with(field::test::check, static_cast<std::uint16_t>(Check::full))
        .with(field::test::length, 4096);
}

inline Request brw(std::uint32_t operation, std::uint32_t length, Check check) {
    return blank(Procedure::brw)
        .with(field::brw::operation, operation)
        .with(field::brw::length, length)
        .with(field::brw::check, static_cast<std::uint32_t>(check));
}

inline std::vector<std::byte> destinations(const std::vector<Nid>& servers) {
    std::vector<std::byte> list(destination_offset(servers.size() - 1) + destination_bytes);
    for (std::size_t index = 0; index < servers.size(); ++index) {
        std::memcpy(&list[destination_offset(index)], &servers[index], sizeof(Nid));
    }
    return list;
}

inline void fill_with_pattern(std::span<std::byte> bytes, std::uint64_t word = 0xeeb0eeb1eeb2eeb3) {
    for (std::size_t at = 0; at < bytes.size(); at += sizeof word) {
        std::memcpy(&bytes[at], &word, sizeof word);
    }
}

}  // namespace ulnet::selftest::requests
