#pragma once

#include <array>
#include <bit>
#include <span>

#include "base/counter.hpp"
#include "base/log.hpp"
#include "base/pool.hpp"
#include "lnd/commands.hpp"
#include "lnd/regions.hpp"
#include "lnd/upper.hpp"
#include "wire/packed.hpp"

namespace ulnet::lnd {

/// The LND's datapath on one shard: credits, frames, rendezvous, deadlines and closing.
///
/// Its parts are in engine.cpp (scheduling), send.cpp, receive.cpp, rendezvous.cpp and
/// lifecycle.cpp.
class Engine {
public:
    static constexpr std::uint32_t max_room = driver::frame_size - wire::packed_header_size;

    struct Parts {
        Upper& upper;
        Uplink& uplink;
        const Regions& regions;
        Pool<Block>& blocks;
        std::span<std::byte> bounce;  ///< Registered. Up to 32 frames' worth.
        LiveCounters& counters;
    };
    explicit Engine(const Parts& parts) noexcept;

    // The loop.

    Tick now() const noexcept { return now_; }
    void set_time(Tick now) noexcept { now_ = now; }
    /// Handles what the devices have completed. Returns whether there was anything. A lone device
    /// is asked up to `tries` times.
    bool poll(unsigned tries) noexcept;
    /// Posts all that can go and rings the doorbells. Returns whether anything moved.
    bool flush() noexcept { return has_work() && flush_all(); }
    bool has_work() const noexcept { return (dirty_devices_ | chores_) != 0; }
    /// Whether `flush` would do more than send open frames, and so needs the time to be right.
    bool has_timed_work() const noexcept { return (chores_ & (links_ready | resume_held)) != 0; }
    /// Deadlines and keepalives, a few times a second.
    void scan() noexcept;
    void handle(const Command& command) noexcept;
    /// Something has been freed that a delayed link or a held frame may be waiting for.
    void wake() noexcept {
        if (sleepers_) [[unlikely]] {
            wake_sleepers();
        }
    }
    /// By device; null where there is none.
    std::span<driver::Queue* const> queues() const noexcept { return {queues_.data(), devices_}; }

    // Sending.

    /// Queues a message whose header and data are set. `Upper::finished` follows, or `sent`.
    void send(Link& link, Transfer& transfer) noexcept;
    /// Takes it back at once, without `finished`, unless it is too far on for that.
    bool withdraw(Carried& carried) noexcept;
    /// Makes what cannot be withdrawn finish soon. That usually costs its connection.
    void abort(Carried& carried, Errc why) noexcept;
    /// Answers an offered request with the sink or the data for it, or with none.
    void answer(Transfer& transfer, std::byte* data, std::uint32_t length, Errc refusal) noexcept;

    // Sending at once, past the backlog, where a link packs.

    /// Opens a packed frame with at least `room` bytes free, if that overtakes nothing.
    [[gnu::always_inline]] bool open_for(Link& link, std::uint32_t room) noexcept {
        if (!link.backlog.empty()) return false;
        return link.takes(room) || reopen(link);
    }
    /// Sends a record with a copy of its payload, if that is short enough and it can go now.
    [[gnu::always_inline]] bool send_copy(Link& link, const wire::Record& record,
                                          const std::byte* payload) noexcept {
        const std::uint32_t length = record.payload_length();
        if (length >= link.answered_copy_limit() || !open_for(link, record.size())) return false;
        copy_payload(append(link, record), payload, length);
        return true;
    }
    /// Sends a plain PUT with its payload and rings the doorbell, if it can go now. Returns the
    /// connection whose last frame has it.
    Connection* send_now(Link& link, const wire::Record& record, const std::byte* payload,
                         std::uint32_t length) noexcept;
    /// Lends a payload for a record of the open frame.
    bool lend(Link& link, std::span<const std::byte> payload, std::uint64_t& loan) noexcept {
        Connection& connection = *link.filling;
        const driver::Posted posted = connection.lane->lend(payload, loan);
        if (posted != driver::Posted::ok) return accepted(connection, posted);
        link.lent_bytes += payload.size();
        return true;
    }
    /// For records that the caller has written into the open frame itself.
    [[gnu::always_inline]] void count_sent(Link& link, std::uint32_t messages,
                                           std::uint64_t bytes) noexcept {
        link.sent += messages;
        counters_.send_count += messages;
        counters_.send_length += bytes;
    }
    /// Has `carried` finish with the frame that is open.
    static void carry(Link& link, Carried& carried) noexcept {
        carry(*link.filling, carried, link.filling->frames_sent + 1);
    }
    static void carry(Connection& connection, Carried& carried, std::uint64_t frame) noexcept {
        carried.connection = &connection;
        carried.frame = static_cast<std::uint32_t>(frame);
        carried.stage = Stage::in_flight;
        carried.left = true;
        connection.in_flight.push_back(carried);
    }
    static void await_response(Link& link, Carried& carried) noexcept {
        carried.left = true;
        carried.holds_memory = false;
        carried.stage = Stage::awaits_response;
        link.awaiting.push_back(carried);
    }
    bool would_lend(const Connection& connection, const std::byte* payload,
                    std::uint32_t length) const noexcept {
        return length >= connection.lend_from &&
               (length > wire::max_immediate || regions_.in_heap(payload, length));
    }
    /// Whether the bytes may be used in a transfer of their size.
    [[gnu::always_inline]] bool usable(const std::byte* data, std::size_t length) noexcept {
        return length <= wire::max_immediate || regions_.in_heap(data, length) ||
               regions_.find(data, length, region_hint_).has_value();
    }

    // Connections.

    void close(Connection& connection, Errc why) noexcept;
    void close_all(Link& link, Errc why) noexcept;
    /// Closes it, delivers no more of what it brought, and logs `what` the peer did.
    [[gnu::cold]] void reject_peer(Connection& connection, const char* what) noexcept;
    const List<Connection, OnShard>& connections() const noexcept { return connections_; }
    unsigned ready_links() const noexcept { return ready_.size(); }
    unsigned delayed_links() const noexcept { return delayed_.size(); }
    /// Makes every device seem to be out of send descriptors.
    void starve_frames(bool starved) noexcept { frames_starved_ = starved; }
    log::Limited& log() noexcept { return log_; }

private:
    enum Chore : std::uint32_t { links_ready = 1, frames_open = 2, resume_held = 4, tell = 8 };

    // engine.cpp
    bool flush_all() noexcept;
    void complete(const driver::Completion& completion) noexcept;
    void complete_frames(Connection& connection, std::uint32_t count) noexcept;
    void schedule(Link& link) noexcept;
    [[gnu::always_inline]] void schedule_if_needed(Connection& connection) noexcept {
        if (connection.established() &&
            (connection.wants_noop() || !connection.link->backlog.empty() ||
             !connection.answers.empty() || !connection.sinks.empty() || connection.must_agree ||
             connection.retiring)) {
            schedule(*connection.link);
        }
    }
    void run_ready_links() noexcept;
    void resume_stalled() noexcept;
    void wake_sleepers() noexcept;
    /// A held request may be waiting for a credit to answer with, and will not wait for long.
    void retry_held() noexcept {
        if (!stalled_.empty()) chores_ |= resume_held;
    }
    void finish(Carried& carried, Errc status) noexcept;

    // send.cpp
    void pump(Link& link) noexcept;
    void post_backlog(Link& link) noexcept;
    bool post_record(Link& link, Transfer& transfer) noexcept;
    bool needs_rendezvous(const Transfer& transfer, const Connection& connection) const noexcept;
    bool post_alone(Link& link, Transfer& transfer) noexcept;
    void posted(Link& link, Transfer& transfer) noexcept;
    void post_agreement(Connection& connection) noexcept;
    void post_noop(Connection& connection) noexcept;
    bool post(Connection& connection, wire::Message& message) noexcept;
    bool accepted(Connection& connection, driver::Posted posted) noexcept;
    std::byte* open_frame(Connection& connection) noexcept;
    void send_frame(Connection& connection, const std::byte* frame, std::uint32_t length) noexcept;
    bool reopen(Link& link) noexcept;
    bool open_packed(Link& link) noexcept;
    void close_packed(Link& link) noexcept;
    void make_way(Connection& connection) noexcept {
        if (connection.link->filling == &connection) close_packed(*connection.link);
    }
    /// Writes all of a record but its body, and returns where that goes.
    [[gnu::always_inline]] std::byte* append(Link& link, const wire::Record& record) noexcept {
        std::byte* out = link.cursor;
        link.cursor = out + record.size();
        count_sent(link, 1, record.payload_length());
        wire::write_record(out, record, record.type(), record.wants_ack(), record.size());
        return out + record.body_offset();
    }

    // receive.cpp
    void arrive(Connection& connection, Frame& frame) noexcept;
    void arrive_unpacked(Connection& connection, const Frame& frame) noexcept;
    bool take_credits(Connection& connection, unsigned credits) noexcept;
    bool consume(Connection& connection, Frame& frame) noexcept;
    bool consume_records(Connection& connection, Frame& frame) noexcept;
    bool consume(Connection& connection, const Frame& frame, const wire::Message& message) noexcept;
    bool settle(Connection& connection, const Frame& frame, Taken taken) noexcept;
    Taken dispatch(Connection& connection, const wire::Message& message) noexcept;
    Taken agree(Connection& connection, std::uint32_t features) noexcept;
    void owe_credit(Connection& connection) noexcept;
    void hold(Connection& connection, const Frame& frame) noexcept;
    bool resume(Connection& connection) noexcept;

    // rendezvous.cpp
    Taken take_request(Connection& connection, const wire::Message& message) noexcept;
    Taken take_answer(Connection& connection, const wire::Message& message) noexcept;
    void keep_sink(Transfer& transfer, const wire::Descriptor& sink) noexcept;
    void begin_writing(Transfer& transfer) noexcept;
    void post_rendezvous_steps(Connection& connection) noexcept;
    bool post_sink(Connection& connection, Transfer& transfer) noexcept;
    bool post_answer(Connection& connection, Transfer& transfer) noexcept;
    bool post_writes(Connection& connection, Transfer& transfer) noexcept;
    std::optional<driver::Memory> device_memory(Connection& connection,
                                                Transfer& transfer) noexcept;
    void enqueue(Transfer& transfer, Stage stage, Transfer::Step step) noexcept;
    void finish_sink(Transfer& transfer) noexcept;
    void free_attachments(Transfer& transfer) noexcept;

    // lifecycle.cpp
    void adopt(Connection& connection) noexcept;
    void establish(Connection& connection, const Terms& terms) noexcept;
    void fail_transfers(Connection& connection) noexcept;
    void release_if_done(Connection& connection) noexcept;
    const char* overdue(Connection& connection) noexcept;
    void evict_if_misplaced(Connection& connection) noexcept;
    void owe_notice(Connection& connection, Notice::Kind kind) noexcept;
    void request_dial(Link& link) noexcept;
    void send_notices() noexcept;

    std::uint32_t dirty_devices_ = 0;  ///< A bit for each whose doorbell is to be rung.
    std::uint32_t chores_ = 0;
    bool sleepers_ = false;  ///< Some link is delayed, or some connection stalled.
    bool frames_starved_ = false;
    bool starved_ = false;        ///< The link being pumped has been refused a shared resource.
    std::uint64_t progress_ = 0;  ///< Grows with all that is posted or taken.
    Tick now_{};
    unsigned devices_ = 0;
    std::array<driver::Queue*, max_interfaces> queues_{};

    List<Link, Scheduled> ready_, delayed_;
    List<Link, Filling> filling_;
    List<Connection, Stalled> stalled_;
    List<Connection, OnShard> connections_;
    List<Connection, Telling> connections_to_tell_;
    List<Link, Telling> links_to_dial_;
    std::uint32_t devices_detached_ = 0;
    std::array<std::uint32_t, max_interfaces> get_reqs_{};  ///< Under way, by device.

    Upper& upper_;
    Uplink& uplink_;
    const Regions& regions_;
    unsigned region_hint_ = 0;
    Pool<Block>& blocks_;
    std::span<std::byte> bounce_;
    std::uint32_t free_bounces_;
    LiveCounters& counters_;
    log::Limited log_;
};

}  // namespace ulnet::lnd
