#include <cstring>
#include <list>
#include <thread>

#include <ulnet/selftest.hpp>

#include "common/doorbell.hpp"
#include "traffic/session.hpp"

namespace ulnet::traffic {
namespace {

/// Splicing moves sessions between threads and states without allocating.
using Sessions = std::list<Session>;

/// Takes one shard's requests and steps its sessions. A shard may not allocate, so it rings for
/// another thread to make and destroy them.
class Reception final : public Service, private Listener {
public:
    /// More requests than this wait on the lazy portal until these have been collected.
    static constexpr unsigned inbox_size = 16;

    struct Arrival {
        Request request;
        Nid client;
    };

    /// What the other thread collects.
    struct Chores {
        Chores() { arrivals.reserve(inbox_size); }
        std::vector<Arrival> arrivals;
        Sessions ended;
    };

    explicit Reception(app::Doorbell& bell) : bell_{bell} {}

    bool running() const noexcept { return running_; }
    bool has_chores() const noexcept { return has_chores_; }

    Errc begin(Shard& shard) noexcept {
        auto queue = shard.open();
        if (!queue) return queue.error();
        if (const Errc refusal = shard.set_lazy(request_portal, true); refusal != Errc::ok) {
            return refusal;
        }
        if (const Errc refusal = shard.add(*this); refusal != Errc::ok) return refusal;
        lane_ = {&shard, std::move(*queue)};
        running_ = true;
        return Errc::ok;
    }

    /// `empty` is exchanged for the chores.
    void collect(Chores& empty) noexcept {
        std::swap(empty.arrivals, chores_.arrivals);
        std::swap(empty.ended, chores_.ended);
        has_chores_ = false;
    }

    void adopt(Sessions& fresh) noexcept {
        for (Session& session : fresh) session.begin(lane_);
        open_.splice(open_.end(), fresh);
    }

    void stop() noexcept {
        stopping_ = true;
        for (Session& session : open_) session.stop();
        (void)lane_.shard->set_lazy(request_portal, false);
        lane_.queue.cancel();
    }

    Served read() const noexcept {
        Served served = ended_totals_;
        for (const Session& session : open_) session.add_to(served);
        served.open_sessions = open_.size();
        return served;
    }

    bool poll(Shard& shard) noexcept override {
        bool busy = lane_.dispatch();
        for (auto next = open_.begin(); next != open_.end();) {
            const auto session = next++;
            busy |= session->step();
            if (!session->done()) continue;
            session->add_to(ended_totals_);
            chores_.ended.splice(chores_.ended.end(), open_, session);
            ring();
        }
        // The session that goes first has first call on the shard's operations.
        if (open_.size() > 1) open_.splice(open_.end(), open_, open_.begin());
        if (listening_) return busy;
        if (!stopping_) return listen() || busy;
        if (open_.empty()) leave(shard);
        return busy;
    }

private:
    bool listen() noexcept {
        if (!chores_.arrivals.empty()) return false;
        auto entry = lane_.queue.attach({.portal = request_portal,
                                         .ignore_bits = ~std::uint64_t{0},
                                         .buffer = inbox_,
                                         .truncate = true,
                                         .threshold = inbox_size,
                                         .max_size = sizeof(Request),
                                         .user = tag()});
        if (entry) entry->detach();
        return listening_ = entry.has_value();
    }

    std::size_t take(std::span<const Event> events) noexcept override {
        const Event& event = events.front();
        if (event.last) listening_ = false;
        if (!event.ok() || event.type != EventType::put) return 1;
        Request request{};
        std::memcpy(&request, inbox_.data() + event.offset, event.length);
        if (request.magic != Request::our_magic) return 1;
        chores_.arrivals.push_back({request, event.source});
        ring();
        return 1;
    }

    void ring() noexcept {
        if (!has_chores_.exchange(true)) bell_.ring();
    }

    void leave(Shard& shard) noexcept {
        lane_.queue.close();
        shard.remove(*this);
        running_ = false;
        bell_.ring();
    }

    Lane lane_;
    Sessions open_;
    bool listening_ = false, stopping_ = false;
    Chores chores_;
    Served ended_totals_;
    std::array<std::byte, inbox_size * sizeof(Request)> inbox_{};
    std::atomic<bool> running_{false}, has_chores_{false};
    app::Doorbell& bell_;
};

class SessionServer final : public Server {
public:
    explicit SessionServer(Node& node) : node_{node} {}

    ~SessionServer() override {
        quitting_ = true;
        bell_.ring();
        if (steward_.joinable()) steward_.join();
        for (unsigned shard = 0; shard < receptions_.size(); ++shard) {
            node_.call(shard, [&](Shard&) { receptions_[shard]->stop(); });
        }
        for (unsigned shard = 0; shard < receptions_.size(); ++shard) {
            while (receptions_[shard]->running()) bell_.wait(std::chrono::seconds{1});
            await_last_pass(node_, shard);
        }
    }

    Result<> begin() {
        for (unsigned index = 0; index < node_.shard_count(); ++index) {
            auto reception = std::make_unique<Reception>(bell_);
            Errc refusal = Errc::ok;
            node_.call(index, [&](Shard& shard) { refusal = reception->begin(shard); });
            if (refusal != Errc::ok) {
                return fail(refusal,
                            fmt::format("shard {} cannot serve: {}", index, describe(refusal)));
            }
            receptions_.push_back(std::move(reception));
        }
        auto selftest = selftest::TestNode::start(node_);
        if (!selftest) return fail(selftest.error());
        selftest_ = std::move(*selftest);
        steward_ = std::thread{[this] { attend(); }};
        return {};
    }

    std::vector<Served> read() const override {
        std::vector<Served> served(receptions_.size());
        for (unsigned shard = 0; shard < served.size(); ++shard) {
            node_.call(shard, [&](Shard&) { served[shard] = receptions_[shard]->read(); });
        }
        return served;
    }

private:
    void attend() {
        while (!quitting_) {
            bell_.wait(std::chrono::hours{1});
            for (unsigned shard = 0; shard < receptions_.size(); ++shard) {
                if (receptions_[shard]->has_chores()) do_chores(shard);
            }
        }
    }

    void do_chores(unsigned shard) {
        Reception& reception = *receptions_[shard];
        Reception::Chores chores;
        node_.call(shard, [&](Shard&) { reception.collect(chores); });
        chores.ended.clear();
        Sessions fresh;
        for (const auto& [request, client] : chores.arrivals) {
            fresh.emplace_back(node_, request, client);
        }
        if (!fresh.empty()) node_.call(shard, [&](Shard&) { reception.adopt(fresh); });
    }

    Node& node_;
    app::Doorbell bell_;
    std::vector<std::unique_ptr<Reception>> receptions_;
    std::optional<selftest::TestNode> selftest_;
    std::atomic<bool> quitting_{false};
    std::thread steward_;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::start(Node& node) {
    auto server = std::make_unique<SessionServer>(node);
    if (auto begun = server->begin(); !begun) return fail(begun.error());
    return server;
}

}  // namespace ulnet::traffic
