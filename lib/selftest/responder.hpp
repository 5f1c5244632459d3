#pragma once

#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include <ulnet/shard.hpp>

#include "selftest/message.hpp"
#include "selftest/plumbing.hpp"
#include "selftest/sinks.hpp"

namespace ulnet::selftest {

/// One RPC, from the side that answers.
struct Served : Claim {
    Nid source;
    InterfaceId interface = InterfaceId::any;
    Procedure procedure = Procedure::debug;
    Workload workload;  ///< Of a brw request.
    Message request, reply;
};

/// Receives the requests of one shard's peers. It serves the tests itself, and hands the
/// framework's requests to its owner.
class Responder {
public:
    Responder(Sinks& sinks, std::span<const std::byte> pattern, std::chrono::milliseconds timeout);

    [[nodiscard]] Errc open(Shard& shard) noexcept;
    /// Takes no more requests, and abandons those that it has.
    void cancel() noexcept;
    bool idle() const noexcept { return tests_.idle() && framework_.idle(); }
    void close() noexcept;

    /// Reads events. Each of these two returns whether it had work.
    bool collect() noexcept;
    /// Starts transfers and sends replies.
    bool submit() noexcept;

    /// Pass each framework request on to one of the three calls below.
    bool has_framework_request() const noexcept { return !for_owner_.empty(); }
    Served* take_framework_request() noexcept {
        return static_cast<Served*>(take_first(for_owner_));
    }
    void send_reply(Served& served) noexcept;
    /// The request comes back with its bulk data in `sink`, unless the transfer fails.
    void fetch(Served& served, std::size_t bytes) noexcept;
    void drop(Served& served) noexcept;

    /// Adds this shard's share of the RPC counters. Safe from any thread.
    void add_to(Statistics& statistics) const noexcept;

private:
    enum Stage : unsigned { arriving, fetching, pushing, replying };

    /// A match entry that takes a row of requests.
    struct Slab {
        static constexpr unsigned requests = max_unregistered / Message::size;
        std::array<std::byte, requests * Message::size> bytes;
        Entry entry;
        unsigned unused = 0;
        std::uint8_t portal = 0;
    };

    /// A portal's slabs. One is attached only while each request that it could take has a record
    /// set aside; until then, requests wait on the lazy portal.
    struct Intake {
        Intake(std::uint8_t portal, unsigned slab_count);
        bool idle() const noexcept {
            return unpromised == records.size() && detached.size() == slabs.size();
        }

        std::vector<Slab> slabs;
        std::vector<Slab*> detached;
        Claims free;
        std::vector<Served> records;
        std::size_t unpromised;
    };

    Intake& intake_of(std::uint8_t portal) noexcept {
        return portal == test_portal ? tests_ : framework_;
    }
    void refill(Intake& intake) noexcept;
    void on_arrival(const Event& event) noexcept;
    void on_request(Served& served) noexcept;
    void serve_ping(Served& served) noexcept;
    void serve_bulk(Served& served) noexcept;
    void on_transfer(const Event& event) noexcept;
    void refuse(Served& served, Answer answer) noexcept;
    void recycle(Served& served) noexcept;
    template <class Work>
    Work addressed(Served& served, Field<std::uint64_t> id, Stage stage) const noexcept;

    Sinks& sinks_;
    std::span<const std::byte> pattern_;
    std::uint32_t timeout_ms_;
    Intake tests_, framework_;
    Shard* shard_ = nullptr;
    Queue queue_;
    bool cancelled_ = false;
    Claims for_owner_, granted_, to_fetch_, to_push_, to_reply_;
    Tally received_, dropped_, errors_, fetched_bytes_, pushed_bytes_;
};

}  // namespace ulnet::selftest
