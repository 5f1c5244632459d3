#include "wire/message.hpp"

#include <algorithm>
#include <array>
#include <random>
#include <set>

#include <ulnet/ping.hpp>

#include "support/kernel_messages.hpp"
#include "support/text.hpp"
#include "wire/ping_info.hpp"

namespace ulnet::wire {
namespace {

using Bytes = std::vector<std::byte>;
using test::contains;
using test::from_hex;

const Nid one = parse_nid("192.0.2.1@o2ib").value(), two = parse_nid("192.0.2.2@o2ib").value();

Bytes encoded(const Message& message) {
    Bytes bytes(max_message_size, std::byte{0xa5});
    bytes.resize(encode(message, bytes.data()));
    return bytes;
}

std::string fault_of(const Bytes& bytes) {
    const auto message = decode(bytes);
    return message ? "none" : message.error();
}

/// The first of that type, and of at least that size.
const Bytes& captured(std::string_view type, std::size_t size = 0) {
    static const auto all = test::kernel_messages();
    for (const auto& message : all) {
        if (message.type == type && message.bytes.size() >= size) return message.bytes;
    }
    throw std::runtime_error{"no such message"};
}

template <class T>
Bytes with(Bytes bytes, std::size_t offset, T value) {
    store(bytes.data() + offset, value, std::endian::little);
    return bytes;
}

TEST(KernelMessages, EachDecodesAndEncodesToTheSameBytes) {
    std::set<std::string> types;
    for (const auto& [type, bytes] : test::kernel_messages()) {
        types.insert(type);
        if (type == "REJECT") {
            Bytes again(reject_size);
            encode(decode_reject(bytes).value(), again.data());
            EXPECT_EQ(again, bytes);
            continue;
        }
        const auto message = decode(bytes);
        ASSERT_TRUE(message) << type << ": " << message.error();
        EXPECT_EQ(name(message->type), type);
        EXPECT_EQ(encoded(*message), bytes) << type;
    }
    EXPECT_EQ(types.size(), 10U) << "every type but PUT_NAK and ulnet's own, and a reject";
}

TEST(KernelMessages, TheirFieldsMeanWhatTheKernelMeant) {
    const Message request = decode(captured("CONNREQ")).value();
    EXPECT_EQ(request.source, one);
    EXPECT_EQ(request.destination, two);
    EXPECT_EQ(request.source_stamp, 0x000664161b7a29c1U);
    EXPECT_EQ(request.parameters.depth, 8);
    EXPECT_EQ(request.parameters.max_fragments, 257);
    EXPECT_EQ(request.parameters.max_message_size, 4096U);

    const Message get = decode(captured("GET_REQ")).value();
    EXPECT_EQ(get.credits, 2);
    EXPECT_EQ(get.lnet.source, two);
    EXPECT_EQ(get.lnet.destination_pid, lustre_pid);
    EXPECT_EQ(get.lnet.match_bits, 0xf91800000000000fU);
    EXPECT_EQ(get.lnet.portal, 52U);
    EXPECT_EQ(get.lnet.length, 16384U);
    EXPECT_EQ(get.cookie, 8U);
    EXPECT_EQ(get.descriptor.key, 0xaf9U);
    ASSERT_EQ(get.descriptor.count, 1U);
    EXPECT_EQ(get.descriptor[0].length, 16384U);
    EXPECT_EQ(get.descriptor[0].address, 0xff2aa0d715e78000U);

    const Message ack = decode(captured("PUT_ACK")).value();
    const Message done = decode(captured("PUT_DONE")).value();
    EXPECT_EQ(ack.cookie, decode(captured("PUT_REQ"))->cookie);
    EXPECT_EQ(done.cookie, ack.sink_cookie);
    EXPECT_EQ(done.status, 16384);

    const Reject reject = decode_reject(captured("REJECT")).value();
    EXPECT_EQ(reject.reason, RejectReason::race);
    EXPECT_EQ(reject.parameters.depth, 8);
}

TEST(ByteOrder, ABigEndianPeerSwapsAllButTheLnetHeaderAndTheCookies) {
    const Bytes& little = captured("GET_REQ");
    Bytes big = little;
    const std::pair<int, int> fields[] = {{0, 4},  {4, 2},   {8, 4},   {16, 8},  {24, 8}, {32, 8},
                                          {40, 8}, {128, 4}, {132, 4}, {136, 4}, {140, 8}};
    for (const auto& [at, size] : fields) std::reverse(&big[at], &big[at] + size);
    Message message = decode(big).value();
    EXPECT_EQ(message.order, std::endian::big);
    EXPECT_EQ(encoded(message), big);
    message.order = std::endian::little;
    EXPECT_EQ(encoded(message), little);
}

TEST(Checksum, EitherKindOfCharIsAcceptedAndNothingElse) {
    const Bytes request = from_hex(
        "911be90b1200c00038000000000000000101a8c0000005000706050403020100"
        "0201a8c00000050000000000000000000800000100100000");
    EXPECT_EQ(fault_of(with(request, 12, 0xc205f61fU)), "none");
    EXPECT_EQ(fault_of(with(request, 12, 0x93862621U)), "the checksum is wrong");
    const Bytes summed = with(request, 12, 0x93862620U);
    EXPECT_EQ(encoded(decode(summed).value()), summed);
}

TEST(Malformed, EachFaultIsNamed) {
    const Bytes &noop = captured("NOOP"), &get = captured("GET_REQ"), &put = captured("PUT_REQ"),
                &reply = captured("IMMEDIATE", 168);
    Bytes huge = reply;
    huge.resize(max_message_size + 1);
    const std::pair<Bytes, const char*> cases[] = {
        {with(noop, 0, 0x45726963), "magic"},
        {with<std::uint16_t>(noop, 4, 0x13), "version"},
        {with<std::uint8_t>(noop, 6, 0xd8), "type is unknown"},
        {with(noop, 8, 49), "shorter than its length"},
        {with(noop, 8, 47), "out of range"},
        {with(huge, 8, 4097), "out of range"},
        {with(noop, 16, any_nid.value), "wildcard"},
        {with(get, 132, 0), "fragment count"},
        {with(get, 132, 258), "fragment count"},
        {with(get, 132, 0x40000001), "fragment count"},
        {with(get, 132, 2), "too short for its descriptor"},
        {with(get, 72, 1), "has no GET"},
        {with(get, 72, 4), "LNet header is invalid"},
        {with(get, 76, 1), "LNet header is invalid"},
        {with(put, 76, (1 << 20) + 1), "LNet header is invalid"},
        {with(with(put, 72, 0), 76, 0), "no PUT or REPLY"},
        {with(reply, 76, static_cast<int>(reply.size()) - 119), "shorter than its LNet header"},
    };
    for (const auto& [bytes, fault] : cases) EXPECT_TRUE(contains(fault_of(bytes), fault));
}

/// Every field that the type uses is random, and the others are 0.
struct RandomMessage {
    explicit RandomMessage(unsigned seed) : random{seed} {
        constexpr Type types[] = {Type::connreq, Type::connack,  Type::noop,    Type::immediate,
                                  Type::put_req, Type::put_nak,  Type::put_ack, Type::put_done,
                                  Type::get_req, Type::get_done, Type::agree};
        const Type type = message.type = types[seed % std::size(types)];
        message.order = random() % 2 == 0 ? std::endian::little : std::endian::big;
        message.version = random() % 2 == 0 ? version_1 : version_2;
        message.checksummed = random() % 2 == 0;
        fill(message.credits, message.source.value, message.source_stamp, message.destination.value,
             message.destination_stamp);
        for (auto& byte : storage) fill(byte);
        auto& [depth, fragments, size] = message.parameters;
        if (type == Type::connreq || type == Type::connack) fill(depth, fragments, size);
        if (type == Type::agree) fill(message.features);
        if (type >= Type::put_req && type <= Type::get_done) fill(message.cookie);
        if (type == Type::put_ack) fill(message.sink_cookie);
        if (type == Type::put_nak || type == Type::put_done || type == Type::get_done) {
            fill(message.status);
        }
        if (type == Type::put_ack || type == Type::get_req) {
            message.descriptor = {below(~0U), below(max_fragments) + 1, storage.data(),
                                  foreign_order};
        }
        if (type == Type::get_req) fill_lnet(LnetType::get, 0);
        if (type == Type::put_req) {
            fill_lnet(below(2) == 0 ? LnetType::put : LnetType::reply, max_payload);
        }
        if (type == Type::immediate) {
            fill_lnet(static_cast<LnetType>(below(4)), max_immediate);
            message.payload = {storage.data(), message.lnet.payload_length};
        }
    }

    std::uint32_t below(std::uint32_t limit) { return random() % limit; }
    template <class... T>
    void fill(T&... fields) {
        ((fields = static_cast<T>(random())), ...);
    }
    void fill_lnet(LnetType type, std::uint32_t most) {
        LnetHeader& lnet = message.lnet;
        lnet.type = type;
        fill(lnet.destination.value, lnet.source.value, lnet.destination_pid, lnet.source_pid,
             lnet.handle.interface_cookie, lnet.handle.object_cookie);
        if (carries_payload(type)) lnet.payload_length = below(8) == 0 ? most : below(most);
        if (type != LnetType::reply) fill(lnet.match_bits);
        if (type == LnetType::put) fill(lnet.header_data);
        if (type == LnetType::put || type == LnetType::get) fill(lnet.portal, lnet.offset);
        if (type == LnetType::ack || type == LnetType::get) fill(lnet.length);
    }

    std::mt19937_64 random;
    std::array<std::byte, max_message_size> storage{};
    Message message;
};

auto plain_fields(const Message& m) {
    return std::tie(m.order, m.version, m.type, m.credits, m.checksummed, m.source, m.source_stamp,
                    m.destination, m.destination_stamp, m.parameters.depth,
                    m.parameters.max_fragments, m.parameters.max_message_size, m.features, m.lnet,
                    m.cookie, m.sink_cookie, m.status, m.descriptor.key, m.descriptor.count);
}

TEST(AnyMessage, ComesBackTheSameInEitherVersionAndByteOrder) {
    for (unsigned seed = 0; seed < 1100; ++seed) {
        SCOPED_TRACE(seed);
        const RandomMessage made{seed};
        const Message& sent = made.message;
        const Bytes bytes = encoded(sent);
        const auto got = decode(bytes);
        ASSERT_TRUE(got) << got.error();
        ASSERT_TRUE(plain_fields(*got) == plain_fields(sent));
        ASSERT_TRUE(std::equal(got->payload.begin(), got->payload.end(), sent.payload.begin(),
                               sent.payload.end()));
        for (std::uint32_t i = 0; i < sent.descriptor.count; ++i) {
            ASSERT_EQ(got->descriptor[i].length, sent.descriptor[i].length);
            ASSERT_EQ(got->descriptor[i].address, sent.descriptor[i].address);
        }
        // Nothing that lay in the buffer before goes to the peer.
        Bytes clean(bytes.size());
        encode(sent, clean.data());
        ASSERT_EQ(clean, bytes);
    }
}

TEST(AnyMessage, IsRefusedIfCutShortAndAcceptedWithSurplusBytes) {
    for (unsigned seed = 0; seed < 55; ++seed) {
        RandomMessage made{seed};
        made.message.order = std::endian::little;
        made.message.checksummed = false;
        Bytes bytes = encoded(made.message);
        for (std::uint32_t size = 0; size < bytes.size(); size += 1 + size / 160) {
            const Bytes cut{bytes.begin(), bytes.begin() + size};
            ASSERT_FALSE(decode(cut)) << seed << " at " << size;
            ASSERT_TRUE(size < 12 || !decode(with(cut, 8, size))) << seed << " at " << size;
        }
        bytes.resize(bytes.size() + 9);
        ASSERT_TRUE(plain_fields(decode(bytes).value()) == plain_fields(made.message));
    }
}

TEST(Rejects, VersionOneHasOnlyAReason) {
    for (const auto order : {std::endian::little, std::endian::big}) {
        for (const auto version : {version_1, version_2}) {
            Bytes bytes(reject_size);
            encode(Reject{order, version, RejectReason::stale, 77, {32, 256, 4096}}, bytes.data());
            const Reject got = decode_reject(bytes).value();
            EXPECT_EQ(got.order, order);
            EXPECT_EQ(got.reason, RejectReason::stale);
            EXPECT_EQ(got.incarnation, version == version_1 ? 0U : 77U);
            EXPECT_EQ(got.parameters.depth, version == version_1 ? 0 : 32);
            EXPECT_EQ(decode_reject(std::span{bytes}.first(7)).has_value(), version == version_1);
            EXPECT_FALSE(decode_reject(std::span{bytes}.first(6)));
            EXPECT_FALSE(decode_reject(with(bytes, 4, 0x1313)));
        }
    }
    EXPECT_FALSE(decode_reject(Bytes(reject_size)));
}

TEST(Offers, AKernelsZerosOfferNothing) {
    Bytes bytes(offer_size);
    EXPECT_EQ(decode_offer(bytes), 0U);
    encode_offer(feature_packing | feature_lending, bytes.data());
    EXPECT_EQ(decode_offer(bytes), 3U);
    EXPECT_EQ(decode_offer(std::span{bytes}.first(offer_size - 1)), 0U);
}

TEST(Traces, ALineNamesTheFieldsAndIsCutToFit) {
    const Message get = decode(captured("GET_REQ")).value();
    std::array<char, 200> line{};
    print(get, line);
    const std::string whole = line.data();
    EXPECT_EQ(whole,
              "GET_REQ credits 2 cookie 0x8 key 0xaf9 fragments 1 bytes 16384: GET 192.0.2.2@o2ib "
              "-> 192.0.2.1@o2ib portal 52 offset 0 match 0xf91800000000000f length 16384");
    for (std::size_t room = 1; room <= whole.size(); ++room) {
        line.fill('x');
        print(get, std::span{line}.first(room));
        ASSERT_EQ(line.data(), whole.substr(0, room - 1));
        ASSERT_EQ(line[room], 'x');
    }
}

Bytes kernel_ping_info() {
    const Bytes& reply = captured("IMMEDIATE", 168);
    return {reply.begin() + immediate_payload_offset, reply.end()};
}

TEST(PingInfo, AKernelsDecodesAndEncodesToTheSameBytes) {
    const Bytes bytes = kernel_ping_info();
    const PingInfo info = decode_ping_info(bytes).value();
    ASSERT_EQ(info.present, 1U);
    const PingInterface interface = info[0];
    EXPECT_EQ(interface.nid, two);
    Bytes again(ping_info_size(1));
    EXPECT_EQ(encode_ping_info(info.features, info.sequence, {&interface, 1}, again.data()), 48U);
    EXPECT_EQ(again, bytes);

    const PingReply reply = parse_ping_reply(bytes).value();
    EXPECT_TRUE(reply.multi_rail && reply.discovery && reply.complete && !reply.router);
    EXPECT_EQ(reply.pid, lustre_pid);
}

TEST(PingInfo, ABigEndianPeersMeansTheSame) {
    Bytes bytes = kernel_ping_info();
    for (const int at : {0, 4, 8, 12, 24, 40}) std::reverse(&bytes[at], &bytes[at] + 4);
    for (const int at : {16, 32}) std::reverse(&bytes[at], &bytes[at] + 8);
    const PingInfo info = decode_ping_info(bytes).value();
    EXPECT_EQ(info.sequence, 2U);
    EXPECT_EQ(info[0].nid, two);
    EXPECT_TRUE(info[0].up);
}

TEST(PingInfo, ACutOneShowsWhatIsThereAndAWrongOneNothing) {
    const PingInterface interfaces[] = {{one, false}, {two, true}};
    Bytes bytes(ping_info_size(2));
    encode_ping_info(ping_ni_status, 1, interfaces, bytes.data());
    const PingInfo cut = decode_ping_info(std::span{bytes}.first(bytes.size() - 1)).value();
    EXPECT_EQ(cut.listed, 2U);
    EXPECT_EQ(cut.present, 1U);
    EXPECT_FALSE(cut[0].up);
    for (const Bytes& wrong : {with(bytes, 0, 1), with(bytes, 4, 0), with(bytes, 12, 0),
                               with(bytes, 12, -1), with(bytes, 16, one.value), Bytes(31)}) {
        EXPECT_EQ(parse_ping_reply(wrong).error().code, Errc::malformed);
    }
}

}  // namespace
}  // namespace ulnet::wire
