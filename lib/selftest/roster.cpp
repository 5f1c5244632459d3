#include "selftest/roster.hpp"

#include <algorithm>

namespace ulnet::selftest {

namespace {

/// Well within half of the shortest time-out that a node can have, which is a second.
constexpr std::chrono::milliseconds keepalive_round{100};

}  // namespace

Roster::Roster(Node& node, SessionId session, std::chrono::milliseconds timeout)
    : node_{node}, desks_{node} {
    for (unsigned shard = 0; shard < node.shard_count(); ++shard) desks_.emplace(session, timeout);
}

std::vector<Result<Message>> Roster::ask(std::span<const Question> questions,
                                         const std::function<bool()>& give_up) {
    std::vector<Result<Message>> replies(questions.size());
    std::vector<Errand> errands(questions.size());
    for (std::size_t index = 0; index < questions.size(); ++index) {
        const Question& question = questions[index];
        const auto member = find_or_add(question.node);
        if (!member) {
            replies[index] = fail(member.error());
            continue;
        }
        Errand& errand = errands[index];
        errand.member = *member;
        errand.target = question.node;
        errand.procedure = question.procedure;
        errand.request = question.request;
        errand.bulk = question.bulk;
    }
    dispatch(errands);

    bool given_up = false;
    for (std::size_t index = 0; index < errands.size(); ++index) {
        const Errand& errand = errands[index];
        while (!errand.done.load(std::memory_order_acquire)) {
            if (!given_up && give_up && give_up()) {
                given_up = true;
                for (unsigned shard = 0; shard < node_.shard_count(); ++shard) {
                    node_.call(shard, [&](Shard&) { desks_[shard].give_up(); });
                }
            }
            std::this_thread::sleep_for(look_again);
        }
        if (errand.member == nullptr) continue;
        if (errand.status == Errc::ok) {
            replies[index] = errand.reply;
            continue;
        }
        const bool unanswered = errand.status == Errc::timed_out && errand.maybe_delivered;
        replies[index] = fail(
            errand.status,
            fmt::format("{}: {}", to_string(errand.target),
                        unanswered ? "no answer from selftest; load lnet_selftest there, or run "
                                     "`ulnet-perf serve`"
                                   : describe(errand.status)));
    }
    return replies;
}

NodeState Roster::state(Nid node) const {
    const auto found = by_nid_.find(node);
    return found == by_nid_.end() ? NodeState::unknown : found->second->state.load();
}

std::vector<Nid> Roster::enrolled() const {
    std::vector<Nid> nodes;
    for (const Member& member : members_) {
        if (member.enrolled) nodes.push_back(member.keepalive.target);
    }
    return nodes;
}

void Roster::dismiss_all() {
    for (Member& member : members_) member.enrolled = false;
}

Result<Roster::Member*> Roster::find_or_add(Nid node) {
    const auto shard = node_.place(node);
    if (!shard) return fail(shard.error());
    Member*& known = by_nid_[node];
    if (known != nullptr && known->shard == *shard) return known;

    Member& member = members_.emplace_back();
    member.shard = *shard;
    member.keepalive.member = &member;
    member.keepalive.target = node;
    // Discovery has moved the node to the shard of its other NIDs.
    if (known != nullptr) {
        member.state = known->state.load();
        member.timeout_s = known->timeout_s.load();
        member.enrolled = known->enrolled.exchange(false);
    }
    return known = &member;
}

void Roster::dispatch(std::span<Errand> errands) {
    for (unsigned shard = 0; shard < node_.shard_count(); ++shard) {
        std::vector<Errand*> its;
        for (Errand& errand : errands) {
            if (errand.member != nullptr && errand.member->shard == shard) its.push_back(&errand);
        }
        if (its.empty()) continue;
        node_.call(shard, [&](Shard&) {
            for (Errand* errand : its) desks_[shard].send(*errand);
        });
    }
}

bool Roster::Desk::poll(Shard& shard) noexcept {
    const bool worked = requester_.collect();
    while (auto* errand = static_cast<Errand*>(requester_.take_finished())) {
        note(*errand);
        --in_flight_;
        errand->done.store(true, std::memory_order_release);
    }
    if (shard.now() >= next_round_) keep_alive(shard.now());
    return requester_.submit() || worked;
}

void Roster::Desk::send(Errand& errand) noexcept {
    Member& member = *errand.member;
    if (!listed<Member>(member)) members_.push_back(member);
    member.last_asked = requester_.shard().now();
    errand.done.store(false, std::memory_order_relaxed);
    ++in_flight_;
    requester_.start(errand);
}

void Roster::Desk::cancel() noexcept {
    members_.clear();
    give_up();
}

void Roster::Desk::note(const Errand& errand) const noexcept {
    Member& member = *errand.member;
    const bool making = errand.procedure == Procedure::make_session;
    if (errand.status != Errc::ok) {
        if (errand.status != Errc::cancelled) member.state = NodeState::down;
        if (making && errand.maybe_delivered) member.enrolled = true;
        return;
    }
    const SessionId theirs = errand.reply.get(field::current_session);
    const bool ours = theirs == session_;
    // A keep-alive's reply can be older than that of the request which enrolled the node again.
    if (&errand == &member.keepalive && errand.began < member.last_asked && !ours) return;
    member.state = ours ? NodeState::active : theirs.valid() ? NodeState::busy : NodeState::unknown;
    if (making || !ours) member.enrolled = ours;
    if (making && ours) member.timeout_s = errand.reply.get(field::session_timeout);
}

void Roster::Desk::keep_alive(Tick now) noexcept {
    next_round_ = now + keepalive_round;
    for (Member& member : members_) {
        const Tick timeout = std::chrono::seconds{member.timeout_s.load()};
        Errand& errand = member.keepalive;
        if (!member.enrolled || timeout == Tick{0} || now - member.last_asked < timeout / 3 ||
            !errand.done.load(std::memory_order_relaxed)) {
            continue;
        }
        errand.request.make_request(Procedure::debug);
        errand.request.set(field::session, session_);
        send(errand);
    }
}

}  // namespace ulnet::selftest
