// The sending half of the small-message rate.

#include "lnet/packer.hpp"

#include "lnet/request.hpp"
#include "lnet/stack.hpp"

namespace ulnet::lnet {
namespace {

using wire::LnetType;
using wire::Record;

/// How a request is written as a record.
enum class Form : std::uint8_t { put, acked_put, lent_put, get, none };

constexpr std::size_t record_size(Form form, std::size_t length) noexcept {
    return Record::fixed_size + (form == Form::acked_put || form == Form::lent_put ? 8 : 0) +
           (form == Form::acked_put || form == Form::put ? Record::padded(length) : 0);
}

/// The kind of request, its portal, flag, `via` and time-out, so that one comparison covers all.
template <class Request>
[[gnu::always_inline]] inline std::uint64_t manner_of(const Request& request) noexcept {
    static_assert(offsetof(Request, portal) == 8 && offsetof(Request, via) == 10 &&
                  offsetof(Request, timeout_ms) == 12);
    constexpr std::uint64_t padding = 0xffULL
                                      << (std::endian::native == std::endian::little ? 24 : 32);
    const auto bytes =
        wire::load_native<std::uint64_t>(reinterpret_cast<const std::byte*>(&request) + 8);
    return std::is_same_v<Request, Put> ? bytes & ~padding : bytes | padding;
}

[[gnu::always_inline]] inline Form form_of(lnd::Engine& engine, const Path& path,
                                           const Put& put) noexcept {
    const std::size_t length = put.payload.size();
    // A batch that waits for responses must hold no memory that the peer can reach.
    if (put.ack) return length < path.answered_copy_limit() ? Form::acked_put : Form::none;
    if (length < path.copy_limit()) return Form::put;
    if (length > max_payload || !engine.usable(put.payload.data(), length)) return Form::none;
    if (engine.would_lend(path.connections.front(), put.payload.data(), length))
        return Form::lent_put;
    return length <= wire::max_immediate ? Form::put : Form::none;
}

[[gnu::always_inline]] inline Form form_of(lnd::Engine& engine, const Path& path,
                                           const Get& get) noexcept {
    const std::size_t length = get.sink.size();
    // A large GET is a record only where its answer will be one.
    const bool packs = length <= wire::max_immediate ||
                       (path.connections.front().lends() && length <= max_payload &&
                        engine.usable(get.sink.data(), length));
    return packs ? Form::get : Form::none;
}

/// Writes the leading requests that suit the batch into the open frame. The first is of this form.
template <Form F, class Request>
[[gnu::always_inline]] inline void fill_as(lnd::Engine& engine, Path& path, Batch& batch,
                                           std::span<const Request> run) noexcept {
    constexpr LnetType type = F == Form::get ? LnetType::get : LnetType::put;
    const Nid target = batch.peer;
    const std::uint64_t manner = batch.manner, handle = batch.handle << slot_bits;
    const std::uint32_t control = Record::control_of(type, run.front().portal) |
                                  (F == Form::acked_put ? Record::ack_flag : 0) |
                                  (F == Form::lent_put ? Record::lent_flag : 0);
    // Whatever is shorter than this has the same form, or may as well.
    const std::size_t sure = F == Form::lent_put ? 0
                             : F == Form::get    ? wire::max_immediate + 1
                                                 : path.copy_limit();
    const std::byte* const end = path.frame + driver::frame_size;
    std::byte* cursor = path.cursor;
    const std::size_t first_slot = batch.count;
    std::size_t slot = first_slot;
    std::uint64_t bytes = 0;
    for (const Request& request : run) {
        const std::span<const std::byte> data = bytes_of(request);
        if (request.target != target || manner_of(request) != manner) break;
        if (data.size() >= sure && form_of(engine, path, request) != F) break;
        const std::size_t size = record_size(F, data.size());
        if (size > static_cast<std::size_t>(end - cursor)) break;
        Record record{control | static_cast<std::uint32_t>(data.size()), request.offset,
                      request.match_bits, 0, handle | slot};
        if constexpr (F != Form::get) record.header_data = request.header_data;
        batch.users[slot] = request.user;
        batch.lengths[slot] = data.size();
        wire::write_record(cursor, record, type, F == Form::acked_put, size);
        if constexpr (F == Form::get) {
            batch.sinks[slot] = request.sink.data();
        } else if constexpr (F == Form::lent_put) {
            std::uint64_t loan = 0;
            if (!path.takes(0) || !engine.lend(path, data, loan)) break;
            wire::store_native(cursor + Record::fixed_size, loan);
            batch.holds_memory = true;
        } else {
            copy_payload(cursor + record_size(F, 0), data.data(), data.size());
        }
        if constexpr (F != Form::get) bytes += data.size();
        cursor += size;
        ++slot;
    }
    path.cursor = cursor;
    batch.count = slot;
    engine.count_sent(path, slot - first_slot, bytes);
}

template <Form F>
[[gnu::noinline]] void fill_apart(lnd::Engine& engine, Path& path, Batch& batch,
                                  std::span<const Put> run) noexcept {
    fill_as<F>(engine, path, batch, run);
}

/// Returns how many it took.
template <class Request>
[[gnu::always_inline]] inline std::size_t fill(Stack& stack, Path& path, Batch& batch, Form form,
                                               std::span<const Request> burst) noexcept {
    const unsigned before = batch.count;
    const auto run = burst.first(std::min<std::size_t>(burst.size(), Batch::capacity - before));
    if constexpr (std::is_same_v<Request, Get>) {
        fill_as<Form::get>(stack.engine, path, batch, run);
    } else if (form == Form::put) {
        fill_as<Form::put>(stack.engine, path, batch, run);
    } else if (form == Form::acked_put) {
        fill_apart<Form::acked_put>(stack.engine, path, batch, run);
    } else {
        fill_apart<Form::lent_put>(stack.engine, path, batch, run);
    }
    if (batch.count == before) return 0;
    batch.mark_all_pending();
    return batch.count - before;
}

/// One must be available.
template <class Request>
[[gnu::always_inline]] inline Batch& make_batch(Stack& stack, Path& path, EventQueue& queue,
                                                const Request& request) noexcept {
    Batch& batch = *stack.batches.make();
    batch.link = &path;
    batch.queue = &queue;
    batch.tag = queue.tag;
    batch.peer = request.target;
    batch.manner = manner_of(request);
    batch.type = event_of(request);
    stack.timers.start(batch, stack.timeout_or_default(request.timeout_ms));
    return batch;
}

/// A batch in a frame that has room for the request, or null.
template <class Request>
[[gnu::always_inline]] inline Batch* begin_batch(Stack& stack, Path& path, EventQueue& queue,
                                                 const Request& request,
                                                 std::size_t room) noexcept {
    if (request.portal == 0 || request.portal >= portal_count || !stack.batches.available() ||
        !stack.engine.open_for(path, room)) {
        return nullptr;
    }
    Batch* batch = &make_batch(stack, path, queue, request);
    if (batch->type == EventType::sent) {
        lnd::Engine::carry(path, *batch);
    } else {
        lnd::Engine::await_response(path, *batch);
    }
    path.rider = batch;
    return batch;
}

[[gnu::noinline]] Path* choose_path(Stack& stack, Peer& peer, InterfaceId via) noexcept {
    if (!peer.held.empty() || peer.place != Peer::Place::here) return nullptr;
    return via == InterfaceId::any ? stack.rails.choose_unrouted(peer)
                                   : Peers::find_path(peer, static_cast<unsigned>(via));
}

/// Returns how many of the leading requests went straight into a frame, or to another shard.
template <class Request>
[[gnu::always_inline]] inline std::size_t pack_run(Stack& stack, EventQueue& queue,
                                                   std::span<const Request> burst) noexcept {
    const Request& first = burst.front();
    Peer* peer = stack.peers.find(first.target);
    if (peer == nullptr) return 0;
    Path* path = first.via == InterfaceId::any ? stack.peers.only_path(*peer) : nullptr;
    const bool chosen = path == nullptr;
    if (chosen) {
        if (peer->place == Peer::Place::elsewhere && peer->held.empty() && !queue.proxy) {
            return stack.courier.forward(peer->owner, queue, burst);
        }
        path = choose_path(stack, *peer, first.via);
    }
    if (path == nullptr || !path->connected() || !path->connections.front().packed) return 0;
    const Form form = form_of(stack.engine, *path, first);
    if (form == Form::none) return 0;

    const std::size_t room = record_size(form, bytes_of(first).size());
    auto* batch = static_cast<Batch*>(path->rider);
    if (batch == nullptr || batch->manner != manner_of(first) || batch->peer != first.target ||
        batch->queue != &queue || batch->tag != queue.tag || batch->count == Batch::capacity ||
        !path->takes(room)) {
        batch = begin_batch(stack, *path, queue, first, room);
        if (batch == nullptr) return 0;
    }
    const std::size_t taken = fill(stack, *path, *batch, form, burst);
    if (taken == 0) [[unlikely]] {
        stack.reporter.vacate(*batch, 0);
    } else if (chosen) {
        stack.rails.note_use(*path);
    }
    return taken;
}

/// Whether a request that found no frame will find one in a moment. Its caller then does better
/// to keep it: a message that waits in the backlog costs ten times as much, and once one does, all
/// that follow must. A link that has stalled queues them, so that their deadlines run.
template <class Request>
[[gnu::noinline]] bool worth_retrying(Stack& stack, const Request& request) noexcept {
    constexpr Tick stall = std::chrono::microseconds{200};
    Peer* peer = stack.peers.find(request.target);
    Path* path = peer != nullptr ? choose_path(stack, *peer, request.via) : nullptr;
    if (path == nullptr || !path->connected() || !path->connections.front().packed ||
        form_of(stack.engine, *path, request) == Form::none) {
        return false;
    }
    const bool busy = !path->backlog.empty() ||
                      std::ranges::none_of(path->connections, &lnd::Connection::can_request);
    return busy && path->room_wait.observe(true, path->sent, stack.now()) < stall;
}

template <class Request>
[[gnu::always_inline]] inline Accepted start_all(Stack& stack, EventQueue& queue,
                                                 std::span<const Request> burst) noexcept {
    std::size_t allowed = stack.operations.available() ? burst.size() : 0;
    if (!queue.proxy)
        allowed = std::min<std::size_t>(allowed, stack.operation_limit - stack.under_way);
    Errc refusal = allowed < burst.size() ? Errc::exhausted : Errc::ok;
    std::uint32_t count = 0;
    while (count < allowed) {
        const std::size_t packed =
            pack_run(stack, queue, std::span{&burst[count], allowed - count});
        if (packed != 0) [[likely]] {
            count += packed;
        } else if (burst.size() > 1 && !queue.proxy && worth_retrying(stack, burst[count])) {
            refusal = Errc::exhausted;
            break;
        } else if (const Errc error = stack.initiator.start(queue, burst[count]);
                   error == Errc::ok) {
            ++count;
        } else {
            refusal = error;
            break;
        }
    }
    queue.outstanding += count;
    if (!queue.proxy) stack.under_way += count;
    return {count, refusal};
}

/// Sends a short PUT with its frame, and only then does the book-keeping. False if it has to
/// go the usual way.
[[gnu::always_inline]] inline bool answer_at_once(Stack& stack, EventQueue& queue,
                                                  const Put& put) noexcept {
    const std::size_t length = put.payload.size();
    const Peer* peer = stack.peers.find(put.target);
    Path* path = peer != nullptr ? stack.peers.only_path(*peer) : nullptr;
    if (path == nullptr || put.ack || put.via != InterfaceId::any || put.portal == 0 ||
        put.portal >= portal_count || length >= path->copy_limit() || queue.proxy ||
        stack.under_way >= stack.operation_limit || !stack.operations.available() ||
        !stack.batches.available()) {
        return false;
    }
    const Record record{
        Record::control_of(LnetType::put, put.portal) | static_cast<std::uint32_t>(length),
        put.offset, put.match_bits, put.header_data};
    lnd::Connection* connection = stack.engine.send_now(*path, record, put.payload.data(), length);
    if (connection == nullptr) return false;

    Batch& batch = make_batch(stack, *path, queue, put);
    batch.users[0] = put.user;
    batch.lengths[0] = length;
    batch.pending = batch.count = 1;
    lnd::Engine::carry(*connection, batch, connection->frames_sent);
    ++queue.outstanding;
    ++stack.under_way;
    return true;
}

[[gnu::noinline]] Accepted start_puts(Stack& stack, EventQueue& queue,
                                      std::span<const Put> burst) noexcept {
    return start_all(stack, queue, burst);
}

}  // namespace

Accepted start_burst(Stack& stack, EventQueue& queue, std::span<const Put> burst) noexcept {
    if (std::exchange(stack.heard_one, false) && burst.size() == 1 &&
        answer_at_once(stack, queue, burst.front())) {
        return {1, Errc::ok};
    }
    return start_puts(stack, queue, burst);
}

Accepted start_burst(Stack& stack, EventQueue& queue, std::span<const Get> burst) noexcept {
    return start_all(stack, queue, burst);
}

}  // namespace ulnet::lnet
