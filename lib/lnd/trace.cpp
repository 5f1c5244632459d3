#include "lnd/trace.hpp"

#include <cinttypes>

#include "base/log.hpp"
#include "wire/packed.hpp"

namespace ulnet::lnd {

void trace_frame(const Connection& connection, Direction direction,
                 std::span<const std::byte> frame) noexcept {
    const bool out = direction == Direction::out;
    const NidText peer{connection.remote};
    const auto show = [&](const char* form, const char* text) {
        log::notice("trace: %s %s, connection %" PRIu64 ": %s%s", out ? "to" : "from", peer.c_str(),
                    connection.id, form, text);
    };
    std::array<char, 320> text;
    if (!wire::is_packed(frame.data(), frame.size())) {
        const auto message = wire::decode(frame);
        if (!message) return show("malformed: ", message.error());
        wire::print(*message, text);
        return show("", text.data());
    }
    std::size_t position = wire::packed_header_size;
    while (position + wire::Record::fixed_size <= frame.size()) {
        wire::Record record = wire::read_record(&frame[position]);
        if (position + record.size() > frame.size()) return;
        if (record.wants_ack()) record.handle = wire::read_ack_handle(&frame[position]);
        wire::print(out ? wire::to_header(record, record.type(), record.wants_ack(),
                                          connection.local, connection.remote)
                        : wire::to_header(record, record.type(), record.wants_ack(),
                                          connection.remote, connection.local),
                    text);
        show(record.lent() ? "packed, lent: " : "packed: ", text.data());
        position += record.size();
    }
}

}  // namespace ulnet::lnd
