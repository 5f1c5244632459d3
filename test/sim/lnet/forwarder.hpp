#pragma once

#include <array>
#include <map>

#include "sim/fixture.hpp"

namespace ulnet::sim {

/// Stands in for a stock LNet router between two nets, each with one node that has connected.
/// It waits for no credits, so traffic through it must be light.
class Forwarder {
public:
    Forwarder(World& world, Nid near, Nid far)
        : sides_{&world.add_peer(near), &world.add_peer(far)} {
        for (unsigned side = 0; side < 2; ++side) {
            sides_[side]->ping_interfaces = {{near, true}, {far, true}};
            sides_[side]->on_message = [this, side](RawConnection& from,
                                                    const wire::Message& message) {
                take(from, message, *sides_[1 - side]);
            };
        }
        set_routing(true);
    }

    void set_routing(bool on) {
        for (RawPeer* side : sides_) {
            side->ping_features = wire::ping_ni_status | (on ? 0 : wire::ping_routing_disabled);
        }
    }
    RawPeer& side(unsigned index) { return *sides_[index]; }

    /// Messages for portals other than LNet's own.
    unsigned requests = 0;

private:
    struct Parcel {
        wire::LnetHeader header;
        Bytes payload;
    };

    void take(RawConnection& from, const wire::Message& message, RawPeer& other_side) {
        using wire::Type;
        EXPECT_NE(message.type, Type::get_req) << "a router cannot forward a GET_REQ";
        if (message.type == Type::immediate) {
            pass_on({message.lnet, {message.payload.begin(), message.payload.end()}}, other_side);
        } else if (message.type == Type::put_req) {
            Parcel& parcel =
                parcels_[++cookie_] = {message.lnet, Bytes(message.lnet.payload_length)};
            from.send({.type = Type::put_ack,
                       .cookie = message.cookie,
                       .sink_cookie = cookie_,
                       .descriptor = from.grant(parcel.payload)});
        } else if (message.type == Type::put_done) {
            pass_on(parcels_.at(message.cookie), other_side);
        } else if (message.type == Type::put_ack) {
            const Bytes& payload = parcels_.at(message.cookie).payload;
            from.write(payload, message.descriptor);
            from.send({.type = Type::put_done,
                       .cookie = message.sink_cookie,
                       .status = static_cast<std::int32_t>(payload.size())});
        }
    }

    void pass_on(const Parcel& parcel, RawPeer& side) {
        if (side.established().empty()) return;
        RawConnection& to = *side.established().back();
        if (parcel.header.portal != 0) ++requests;
        if (parcel.payload.size() <= wire::max_immediate)
            return to.send_lnet(parcel.header, parcel.payload);
        parcels_[++cookie_] = parcel;
        to.send({.type = wire::Type::put_req, .lnet = parcel.header, .cookie = cookie_});
    }

    std::array<RawPeer*, 2> sides_;
    std::map<std::uint64_t, Parcel> parcels_;
    std::uint64_t cookie_ = 0;
};

}  // namespace ulnet::sim
