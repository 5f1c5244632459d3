// A whole node in the simulator, against a peer whose handshakes and frames the input decides.
// Each starts out valid, so that it reaches deep, and the input may then change any of its bytes.

#include <ulnet/ping.hpp>

#include "fuzz/target.hpp"
#include "fuzz/victim.hpp"
#include "wire/packed.hpp"

namespace ulnet::fuzz {
namespace {

using namespace std::chrono_literals;
using sim::RawConnection;
using wire::LnetType;
using wire::Type;

class Run {
public:
    explicit Run(std::span<const std::byte> bytes)
        : input_{bytes},
          spec_{Victim::choose_node(input_)},
          node_{world_.add_node(spec_)},
          peer_{world_.add_peer(any_nid, {.traits = spec_.hardware.traits, .lies = true})},
          victim_{input_, world_, node_, peer_} {
        peer_.returns_credits = peer_.answers_discovery = false;
        peer_.on_request = [this](RawConnection& connection) { answer_request(connection); };
        peer_.on_frame = [this](RawConnection& connection, std::span<const std::byte> frame) {
            hear(connection, frame);
            return true;
        };
    }

    void play() {
        for (unsigned count = 0; count < 200 && !input_.empty(); ++count) {
            (this->*input_.pick(steps))();
            if (!input_.one_in(2)) world_.run_for(50us);
        }
        victim_.finish();
    }

private:
    /// A request of the node's, or the PUT_ACK that follows one of the peer's.
    struct Asked {
        RawConnection* connection;
        wire::Message message;
        driver::Sink sink;
        std::uint32_t room;
    };

    void start_operation() { victim_.start_operation(); }
    void change_application() { victim_.change_application(); }

    void damage(Bytes& bytes) {
        while (input_.one_in(16) && !bytes.empty()) {
            const std::size_t at = input_.below(std::min<std::size_t>(bytes.size(), 256));
            const auto noise =
                input_.bytes(std::min<std::size_t>(input_.below(9), bytes.size() - at));
            std::copy(noise.begin(), noise.end(), &bytes[at]);
            if (noise.empty()) bytes.resize(at + 1);
        }
    }

    void dial() {
        wire::Message request = peer_.request_for(node_.nid(), input_.one_in(8) ? 16 : 8);
        request.credits = input_.take<std::uint8_t>() ^ wire::offers_extensions;
        if (input_.one_in(8)) request.version = wire::version_1;
        if (input_.one_in(8)) request.order = wire::foreign_order;
        Bytes bytes = encoded(request);
        damage(bytes);
        const auto damaged = wire::decode(bytes);
        if (damaged && damaged->type == Type::connreq && damaged->parameters.depth <= 255 &&
            damaged->destination.address() == node_.nid().address()) {
            request = *damaged;
        }
        if (peer_.connections.size() < 16) peer_.dial(request);
        world_.run_for(100us);
        if (RawConnection* connection = choose_connection(); connection && !input_.one_in(4)) {
            send(*connection,
                 {.type = Type::agree, .features = spec_.hardware.traits.lends ? 3U : 1U});
        }
    }

    void answer_request(RawConnection& connection) {
        if (input_.one_in(8)) {
            return connection.refuse(
                {.version = input_.one_in(8) ? wire::version_1 : wire::version_2,
                 .reason = input_.take<wire::RejectReason>(),
                 .incarnation = peer_.incarnation + input_.one_in(4),
                 .parameters = input_.take<wire::ConnectionParameters>()});
        }
        Bytes bytes = encoded(connection.addressed(
            {.type = Type::connack, .parameters = connection.request.parameters}));
        bytes.resize(bytes.size() + wire::offer_size);
        wire::encode_offer(input_.below(4) ^ 3, &bytes[wire::connection_message_size]);
        damage(bytes);
        connection.accept_bytes(bytes, connection.request.parameters.depth);
    }

    RawConnection* choose_connection() {
        const auto all = peer_.established();
        return all.empty() ? nullptr : all[all.size() - 1 - input_.below(all.size())];
    }

    void hear(RawConnection& connection, std::span<const std::byte> frame) {
        if (wire::is_packed(frame.data(), frame.size())) {
            ++connection.owed;
            for (std::size_t at = wire::packed_header_size; at < frame.size();) {
                wire::Record record = wire::read_record(&frame[at]);
                require(at + record.size() <= frame.size(), "the node's records fill their frame");
                if (record.wants_ack()) record.handle = wire::read_ack_handle(&frame[at]);
                remember(connection,
                         {.type = Type::immediate,
                          .lnet = wire::to_header(record, record.type(), record.wants_ack(),
                                                  node_.nid(), peer_.nid())});
                at += record.size();
            }
            return;
        }
        const auto message = wire::decode(frame);
        require(message.has_value(), "the node sends only valid messages");
        const Type type = message->type;
        if (type == Type::immediate || type == Type::put_req || type == Type::get_req ||
            type == Type::agree) {
            ++connection.owed;
        }
        remember(connection, *message);
    }

    void remember(RawConnection& connection, const wire::Message& message) {
        const wire::Descriptor& sink = message.descriptor;
        const LnetType type = message.lnet.type;
        if (sink.count != 0) {
            asked_.push_back({&connection, message, {sink[0].address, sink.key}, sink[0].length});
        } else if (message.type == Type::put_req || type == LnetType::get ||
                   (type == LnetType::put && message.lnet.handle != wire::no_ack)) {
            asked_.push_back({&connection, message, {}, 0});
        }
    }

    std::uint8_t credits(RawConnection& connection) {
        return input_.one_in(8) ? 0 : std::exchange(connection.owed, 0);
    }

    void send(RawConnection& connection, wire::Message message) {
        message.credits = credits(connection);
        Bytes bytes = encoded(connection.addressed(message));
        damage(bytes);
        connection.send_bytes(bytes);
    }

    wire::Descriptor grant(RawConnection& connection, std::uint32_t length) {
        length =
            std::clamp<std::uint32_t>(input_.one_in(4) ? input_.pick(sizes) : length, 2, largest);
        std::vector<std::uint32_t> fragments{length};
        if (input_.one_in(4)) fragments = {1, 0, length - 1};
        return connection.grant(std::span{memory_}.first(length), fragments);
    }

    /// In the form that the input picks, whether or not the connection has agreed to it.
    void send_lnet(RawConnection& connection, wire::LnetHeader header,
                   std::span<const std::byte> payload) {
        header.payload_length = payload.size();
        const unsigned form = input_.below(3);
        if (form == 1) return send_packed(connection, header, payload);
        if (header.type == LnetType::get && form == 2) {
            const auto sink = grant(connection, header.length);
            return send(connection, {.type = Type::get_req, .lnet = header, .descriptor = sink});
        }
        if (payload.size() <= wire::max_immediate && (form == 0 || payload.empty())) {
            return send(connection, {.type = Type::immediate, .lnet = header, .payload = payload});
        }
        send(connection, {.type = Type::put_req, .lnet = header});
    }

    void send_packed(RawConnection& connection, const wire::LnetHeader& header,
                     std::span<const std::byte> payload) {
        std::byte* frame = nullptr;
        if (!connection.established() || connection.lane()->open_frame(frame) != driver::Posted::ok)
            return;
        wire::Record record = wire::to_record(header);
        std::uint64_t loan = 0;
        if (payload.size() > 100 && payload.data() == memory_.data() &&
            spec_.hardware.traits.lends &&
            connection.lane()->lend(payload, loan) == driver::Posted::ok) {
            record.control |= wire::Record::lent_flag;
            payload = std::as_bytes(std::span{&loan, 1});
        }
        const std::size_t size = record.size();
        Bytes bytes(wire::packed_header_size);
        wire::write_packed_header(bytes.data(), credits(connection));
        for (unsigned count = 1 + input_.below(256); count > 0 && bytes.size() < driver::frame_size;
             --count) {
            bytes.resize(bytes.size() + size);
            std::byte* out = &bytes[bytes.size() - size];
            wire::write_record(out, record, record.type(), record.wants_ack(), size);
            std::copy(payload.begin(), payload.end(), out + record.body_offset());
            if (bytes.size() + size > driver::frame_size) break;
        }
        bytes.resize(std::min(bytes.size(), driver::frame_size));
        damage(bytes);
        std::copy(bytes.begin(), bytes.end(), frame);
        connection.lane()->send(bytes.size());
        // An empty frame is not sent, but it rings the doorbell.
        connection.send_bytes({});
    }

    Bytes ping_info() {
        std::vector<wire::PingInterface> interfaces{{peer_.nid(), !input_.one_in(8)}};
        interfaces.resize(input_.one_in(64) ? 40 : 1 + input_.below(3));
        for (std::size_t i = 1; i < interfaces.size(); ++i) {
            interfaces[i] = {Nid{peer_.nid().value - 2 + input_.below(64) + i}, true};
        }
        Bytes bytes(wire::ping_info_size(interfaces.size()));
        wire::encode_ping_info(input_.take<std::uint8_t>() ^ 0x1e, input_.below(4), interfaces,
                               bytes.data());
        return bytes;
    }

    void request() {
        RawConnection* connection = choose_connection();
        if (connection == nullptr) return dial();
        const bool get = input_.one_in(2);
        const unsigned portal = (1 + input_.below(witness)) % witness;
        auto header = connection->header(get ? LnetType::get : LnetType::put, portal,
                                         portal == ping_portal ? ping_match_bits : input_.below(2));
        if (get || input_.one_in(2)) header.handle = {7, 7};
        if (input_.one_in(4)) header.offset = input_.take<std::uint32_t>();
        const std::uint32_t size = input_.pick(sizes);
        if (get) {
            header.length = size;
            send_lnet(*connection, header, {});
        } else if (portal == ping_portal) {
            send_lnet(*connection, header, ping_info());
        } else {
            send_lnet(*connection, header, std::span{memory_}.first(size));
        }
    }

    /// An answer may be repeated.
    void answer() {
        if (asked_.empty()) return start_operation();
        const auto place = asked_.begin() + input_.below(std::min<std::size_t>(asked_.size(), 256));
        const auto [connection, message, sink, room] = *place;
        if (!input_.one_in(8)) asked_.erase(place);
        if (!connection->established()) return;
        const wire::LnetHeader& asked = message.lnet;
        const std::int32_t status =
            input_.one_in(8) ? input_.take<std::int32_t>() : static_cast<std::int32_t>(room);
        if (room != 0) {
            const auto length = std::min<std::uint32_t>(room + input_.one_in(16), largest);
            if (connection->lane()->write({memory_.data(), length, {}}, sink) != driver::Posted::ok)
                return;
            const bool get = message.type == Type::get_req;
            send(*connection, {.type = get ? Type::get_done : Type::put_done,
                               .cookie = get ? message.cookie : message.sink_cookie,
                               .status = status});
        } else if (message.type == Type::put_req) {
            const auto granted = grant(*connection, asked.payload_length);
            send(*connection, {.type = input_.one_in(4) ? Type::put_nak : Type::put_ack,
                               .cookie = message.cookie,
                               .status = status,
                               .descriptor = granted});
            remember(*connection, {.type = Type::immediate, .lnet = asked});
        } else if (asked.type == LnetType::get && asked.portal == ping_portal) {
            send_lnet(*connection, RawConnection::response_to(asked, 0), ping_info());
        } else {
            const bool get = asked.type == LnetType::get;
            const std::uint32_t length =
                input_.one_in(4) ? input_.pick(sizes) : asked.length + asked.payload_length;
            send_lnet(*connection, RawConnection::response_to(asked, length),
                      std::span{memory_}.first(get ? std::min<std::size_t>(length, largest) : 0));
        }
    }

    void misbehave() {
        RawConnection* connection = choose_connection();
        const unsigned choice = input_.below(8);
        if (choice == 7) return world_.run_for(600ms);
        if (connection == nullptr) return;
        if (choice == 6) return peer_.restart();
        if (choice == 5) return connection->close();
        if (choice == 4) return connection->send_bytes(input_.bytes(1 + input_.below(256)));
        send(*connection, {.type = Type::noop});
    }

    static constexpr void (Run::*steps[])() = {
        &Run::request, &Run::answer,    &Run::start_operation,    &Run::answer,
        &Run::request, &Run::misbehave, &Run::change_application, &Run::dial};

    Input input_;
    sim::NodeSpec spec_;
    Bytes memory_ = Bytes(largest);  ///< All of the peer's sources and sinks.
    sim::World world_;
    sim::SimNode& node_;
    sim::RawPeer& peer_;
    Victim victim_;
    std::vector<Asked> asked_;
};

void run(std::span<const std::byte> input) { Run{input}.play(); }

}  // namespace

const Target node_target{"node", run, random_scripts, 2000};

}  // namespace ulnet::fuzz
