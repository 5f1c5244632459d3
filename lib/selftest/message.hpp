#pragma once

/// \file
/// The 160 bytes of every selftest request and reply.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include <ulnet/selftest.hpp>

namespace ulnet::selftest {

inline constexpr std::uint8_t test_portal = 50, framework_portal = 51, rdma_portal = 52;
inline constexpr std::uint32_t message_magic = 0xeeb0f00d, message_version = 1;
inline constexpr std::uint32_t ping_magic = 0xbabeface;
/// The only feature: bulk lengths are in bytes, not pages.
inline constexpr std::uint32_t feature_bulk_length = 1;
inline constexpr std::uint32_t known_features = feature_bulk_length;
inline constexpr std::size_t page_bytes = 4096;

constexpr std::size_t pages_for(std::size_t bytes) noexcept {
    return (bytes + page_bytes - 1) / page_bytes;
}

/// A service's id, which is also the match bits of its requests.
enum class Procedure : std::uint32_t {
    debug = 0,
    make_session = 1,
    remove_session = 2,
    batch = 3,
    test = 4,
    stat = 5,
    brw = 11,
    ping = 12,
};

inline constexpr std::uint32_t no_type = ~std::uint32_t{0};

/// The reply's type is one more.
constexpr std::uint32_t request_type(Procedure procedure) noexcept {
    switch (procedure) {
        case Procedure::make_session:
            return 0;
        case Procedure::remove_session:
            return 2;
        case Procedure::batch:
            return 4;
        case Procedure::stat:
            return 6;
        case Procedure::test:
            return 8;
        case Procedure::debug:
            return 10;
        case Procedure::brw:
            return 12;
        case Procedure::ping:
            return 14;
    }
    return no_type;
}

constexpr std::uint8_t portal_of(Procedure procedure) noexcept {
    return procedure >= Procedure::brw ? test_portal : framework_portal;
}

constexpr Procedure procedure_of(Operation operation) noexcept {
    return operation == Operation::ping ? Procedure::ping : Procedure::brw;
}

/// Linux's error numbers on x86, whatever this host's are.
enum class Answer : std::uint32_t {
    ok = 0,
    not_permitted = 1,
    no_entry = 2,
    no_session = 3,
    no_memory = 12,
    busy = 16,
    invalid = 22,
    protocol = 71,
    bad_data = 74,
};

enum class BatchAction : std::uint32_t { run = 1, stop = 2, query = 3 };

/// `Operation` and `Check` have their numbers on the wire.
inline constexpr std::uint32_t wire_read = 1, wire_write = 2, wire_check_discard = 4;
static_assert(static_cast<std::uint32_t>(Operation::read) == wire_read);
static_assert(static_cast<std::uint32_t>(Operation::write) == wire_write);

struct SessionId {
    Nid console = any_nid;
    std::int64_t stamp = -1;

    constexpr bool valid() const noexcept { return console != any_nid; }
    friend constexpr bool operator==(const SessionId&, const SessionId&) = default;
};

/// A session's name. On the wire it need not end in a NUL.
using Name = std::array<char, max_session_name + 1>;

template <class T>
struct Field {
    using Value = T;
    std::size_t offset;
};

namespace field {

inline constexpr Field<std::uint32_t> magic{0}, version{4}, type{8}, features{20};
// Of requests.
inline constexpr Field<std::uint64_t> reply_id{24}, bulk_id{32};
inline constexpr Field<SessionId> session{32};
// Of replies.
inline constexpr Field<Answer> answer{24};
inline constexpr Field<SessionId> current_session{28};
inline constexpr Field<std::uint32_t> session_timeout{44};

namespace make {
inline constexpr Field<std::uint32_t> force{48};
inline constexpr Field<Name> name{52}, holder{48};
}  // namespace make

namespace debug {
inline constexpr Field<Name> name{52};
}

namespace batch {
inline constexpr Field<BatchId> id{48};
inline constexpr Field<BatchAction> action{56};
inline constexpr Field<std::int32_t> test_index{60};
inline constexpr Field<std::uint32_t> abort{64}, active{44};
}  // namespace batch

namespace test {
inline constexpr Field<SessionId> session{40};
inline constexpr Field<BatchId> batch{56};
inline constexpr Field<Procedure> procedure{64};
inline constexpr Field<std::int32_t> loop{68};
inline constexpr Field<std::uint32_t> concurrency{72}, destinations{78};
inline constexpr Field<std::uint8_t> is_client{76}, stop_on_error{77};
inline constexpr Field<std::uint16_t> operation{82}, check{84};
inline constexpr Field<std::uint32_t> length{86}, offset{90};
// Without `feature_bulk_length`.
inline constexpr Field<std::uint32_t> paged_operation{82}, pages{86}, paged_check{90};
}  // namespace test

namespace ping {
inline constexpr Field<std::uint32_t> magic{32}, sequence{36};
inline constexpr Field<std::uint64_t> seconds{40}, nanoseconds{48};
inline constexpr Field<std::uint32_t> echoed_magic{28}, echoed_sequence{32};
}  // namespace ping

namespace brw {
inline constexpr Field<std::uint32_t> operation{40}, length{44}, check{48};
}

}  // namespace field

/// Calls `visit(offset, counter)` for each counter of a STAT reply.
template <class Set, class Visit>
constexpr void for_each_statistic(Set& set, Visit&& visit) {
    visit(44, set.running_ms);
    visit(48, set.active_batches);
    visit(52, set.zombie_sessions);
    visit(56, set.brw_errors);
    visit(60, set.ping_errors);
    visit(64, set.rpc_errors);
    visit(68, set.rpcs_sent);
    visit(72, set.rpcs_received);
    visit(76, set.rpcs_dropped);
    visit(80, set.rpcs_expired);
    visit(84, set.bulk_get);
    visit(92, set.bulk_put);
    visit(108, set.errors);
    visit(112, set.send_count);
    visit(116, set.recv_count);
    visit(120, set.route_count);
    visit(124, set.drop_count);
    visit(128, set.send_length);
    visit(136, set.recv_length);
    visit(144, set.route_length);
    visit(152, set.drop_length);
}

/// Reads an integer that may be unaligned, and in the other byte order.
template <class T>
T load(const std::byte* from, bool swapped) noexcept {
    std::array<std::byte, sizeof(T)> bytes;
    std::memcpy(bytes.data(), from, sizeof(T));
    if (swapped) [[unlikely]]
        std::reverse(bytes.begin(), bytes.end());
    T value;
    std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
}

/// Written in this host's byte order, and read in its sender's.
struct Message {
    static constexpr std::size_t size = 160;
    alignas(8) std::array<std::byte, size> bytes{};

    void make_request(Procedure procedure, std::uint32_t features = known_features) noexcept {
        make(request_type(procedure), features);
    }
    void make_reply(Procedure procedure, std::uint32_t features) noexcept {
        make(request_type(procedure) + 1, features);
    }
    bool is_request(Procedure procedure) const noexcept {
        return request_type(procedure) != no_type && is(request_type(procedure));
    }
    bool is_reply(Procedure procedure) const noexcept { return is(request_type(procedure) + 1); }

    bool swapped() const noexcept {
        return load<std::uint32_t>(bytes.data(), false) == __builtin_bswap32(message_magic);
    }

    template <class T>
    T get(Field<T> field) const noexcept {
        return load<T>(&bytes[field.offset], swapped());
    }
    SessionId get(Field<SessionId> field) const noexcept {
        return {get(Field<Nid>{field.offset}), get(Field<std::int64_t>{field.offset + 8})};
    }
    Name get(Field<Name> field) const noexcept {
        auto name = load<Name>(&bytes[field.offset], false);
        name.back() = '\0';
        return name;
    }
    Statistics statistics() const noexcept {
        Statistics all;
        for_each_statistic(all, [this]<class T>(std::size_t offset, T& counter) {
            counter = get(Field<T>{offset});
        });
        return all;
    }

    template <class T>
    void set(Field<T> field, const typename Field<T>::Value& value) noexcept {
        std::memcpy(&bytes[field.offset], &value, sizeof value);
    }
    void set_statistics(const Statistics& all) noexcept {
        for_each_statistic(all, [this]<class T>(std::size_t offset, const T& counter) {
            set(Field<T>{offset}, counter);
        });
    }

private:
    void make(std::uint32_t type, std::uint32_t features) noexcept {
        bytes = {};
        set(field::magic, message_magic);
        set(field::version, message_version);
        set(field::type, type);
        set(field::features, features);
    }
    bool is(std::uint32_t type) const noexcept {
        return get(field::magic) == message_magic && get(field::type) == type;
    }
};

/// A test's list of servers holds a NID and a PID for each, and no entry straddles a page.
inline constexpr std::size_t destination_bytes = 12;
static_assert(max_span == page_bytes / destination_bytes);

constexpr std::size_t destination_offset(std::size_t index) noexcept {
    return index / max_span * page_bytes + index % max_span * destination_bytes;
}

}  // namespace ulnet::selftest
