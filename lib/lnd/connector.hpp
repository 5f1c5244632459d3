#pragma once

#include <array>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <vector>

#include <ulnet/fault.hpp>

#include "base/log.hpp"
#include "lnd/commands.hpp"
#include "lnd/fault_rules.hpp"
#include "lnd/peer_record.hpp"

namespace ulnet::lnd {

/// Management's half of the LND: it dials, accepts, settles races, backs off and tears down.
///
/// connector.cpp decides when to dial; attempts.cpp takes each connection through its states.
class Connector {
public:
    /// The node, as the connector sees it.
    class Owner {
    public:
        /// The shard that owns the NID, which is assigned to one if need be.
        virtual unsigned shard_for(Nid remote) = 0;
        virtual std::optional<unsigned> owner_of(Nid remote) const = 0;
        virtual void command(unsigned shard, const Command& command) = 0;

    protected:
        ~Owner() = default;
    };

    struct Interface : Identity {
        driver::Device* device = nullptr;  ///< Null while there is none.
        std::uint8_t device_index = 0;
        bool up = false;
    };

    Connector(Owner& owner, unsigned max_records, std::uint64_t seed);
    ~Connector();

    /// By id. The caller keeps them up to date.
    std::array<std::optional<Interface>, max_interfaces> interfaces;

    void set_time(Tick now) noexcept { now_ = now; }
    /// An event of one of `device`'s channels, or a request.
    void handle(driver::Device& device, driver::DeviceEvent event);
    void handle(unsigned shard, const Notice& notice);
    /// Returns whether anything was due.
    bool run_timers();
    Tick next_deadline() const;

    /// Closes the interface's connections. `gently`, each when it is idle, or else soon.
    void close_interface(unsigned interface, Errc why, bool gently = false);
    bool has_connections(unsigned interface) const;
    /// Fails what waits to be dialled on an interface without connections, and drops its records.
    void forget_interface(unsigned interface);
    /// Dials at once for all that wait.
    void interface_returned(unsigned interface);
    /// Returns how many were closed. `most`: 0 for all.
    unsigned disconnect(Nid remote, unsigned most, Errc why);

    FaultRules& rules() noexcept { return rules_; }
    /// Tells the shards of changes to the rules.
    void apply_rules();
    /// Also lets go of what the faults are holding.
    void clear_faults();
    void describe(std::vector<RecordStatus>& records) const;
    void clear_statistics();
    std::size_t connection_count() const noexcept { return connection_count_; }

private:
    struct Record;
    struct Dormant;

    struct Attempt {
        enum class State : std::uint8_t {
            resolving,
            held,  ///< By a fault rule.
            adopting,
            handshaking,
            established,
            closing,
            draining,
        };
        Record* record;
        State state;
        bool dialled;
        unsigned shard = 0;
        Tick deadline{};
        Tick established_at{};
        wire::Message request;
        Terms terms;
        std::unique_ptr<Connection> connection;  ///< Set while a shard has it.
        std::unique_ptr<driver::Channel> channel;

        bool pending() const noexcept { return state < State::established; }
    };

    using Key = std::pair<unsigned, Nid>;

    struct Record : Hook<Dormant> {
        Key key;
        PeerRecord learned;
        std::list<Attempt> attempts;

        std::optional<unsigned> asker;  ///< The shard whose messages wait for a connection.
        Tick asked_at{}, give_up_at{}, retry_at{};
        std::optional<Tick> wake_at;
        unsigned retries = 0, flaps = 0;
        unsigned lost = 0;      ///< Connections that have closed and not been replaced.
        bool reached = false;   ///< It has been connected, and not since been given up on.
        bool keeps_up = false;  ///< This side has dialled, so it replaces lost connections.
        bool hopeless = false;  ///< The last failure was not worth a retry.
        bool answered = false;  ///< The peer has asked for a retry since the shard last asked.

        std::uint64_t dials = 0, reconnects = 0;
        Errc last_error = Errc::ok;
    };

    struct Census {
        unsigned live = 0, pending = 0, dialling = 0, failing = 0;
        /// Those on a shard that the peer has left. Until they have closed no other may open,
        /// because the peer could answer one shard's request on the other's connection.
        unsigned misplaced = 0;
    };
    struct HeldRequest {
        Tick until;
        driver::Device* device;
        driver::DeviceEvent event;
    };

    // connector.cpp
    Record* find_record(Key key, bool create);
    Census census(const Record& record) const;
    void on_dial_request(unsigned shard, Key key);
    void advance(Record& record);
    void give_up(Record& record);
    void note_failure(Record& record, Errc error, PeerRecord::Reaction reaction);
    void note_loss(Attempt& attempt, Errc why);
    void set_timer(Record& record, std::optional<Tick> when);
    const Interface& local(const Record& record) const { return *interfaces[record.key.first]; }
    Tick connect_timeout(const Record& record) const;
    template <class Visit>
    void for_each_record(unsigned interface, Visit&& visit);

    // attempts.cpp
    void dial(Record& record);
    void on_request(driver::Device& device, driver::DeviceEvent event, bool may_hold);
    std::optional<wire::Reject> admit(Record& record, const wire::Message& request);
    void on_resolved(Attempt& attempt);
    Result<> hand_to_shard(Attempt& attempt);
    void on_adopted(Attempt& attempt);
    void on_established(Attempt& attempt, std::span<const std::byte> private_data);
    void on_rejected(Attempt& attempt, std::span<const std::byte> private_data);
    void on_deadline(Attempt& attempt);
    void close_stale(Nid remote, std::uint64_t incarnation, const Attempt* except);
    void end(Attempt& attempt, Errc why,
             PeerRecord::Reaction reaction = PeerRecord::Reaction::retry_if_known,
             bool stale = false);
    void account_for_end(Attempt& attempt, Errc why, PeerRecord::Reaction reaction);
    void destroy(Attempt& attempt);
    void adjust(const Attempt& attempt);
    [[gnu::format(printf, 3, 4)]] void trace(const Record& record, const char* format, ...) const;

    Owner& owner_;
    unsigned max_records_;
    Tick now_{};
    std::mt19937_64 random_;
    std::map<Key, Record> records_;
    List<Record, Dormant> dormant_;  ///< Those with nothing going on, the longest so first.
    std::set<std::pair<Tick, Key>> timers_;
    std::deque<HeldRequest> held_requests_;
    FaultRules rules_;
    std::uint64_t next_connection_id_ = 1;
    std::size_t connection_count_ = 0;
    log::Limited log_;
};

}  // namespace ulnet::lnd
