#pragma once

/// \file
/// What management and a shard tell each other about connections.
///
///     opening   adopt ->  <- adopted   (the handshake)   establish ->
///     closing   [close ->]  <- stopped   (error state)   drain ->  <- released   (destroy)

#include <cstdint>

#include "lnd/connection.hpp"

namespace ulnet::lnd {

struct Command {
    enum class Kind : std::uint8_t {
        adopt,
        establish,  ///< With `terms`.
        retire,     ///< Close when idle.
        close,      ///< Because of `error`. With `stale`, what has arrived is not delivered.
        drain,
        adjust,       ///< `traced` and `withholding`.
        dial_failed,  ///< For `interface` and `remote`. Unless `final`, dialling goes on.
        hurry,  ///< The interface is going, so frames for `remote` that find no room are dropped.
        attach_device,
        detach_device,
    };
    Kind kind;
    Connection* connection = nullptr;
    Errc error = Errc::ok;
    bool stale = false, final = false, traced = false, withholding = false;
    std::uint8_t interface = 0, device = 0;
    Nid remote;
    driver::Queue* queue = nullptr;
    Terms terms;
};

struct Notice {
    /// Those of one connection are sent in this order.
    enum class Kind : std::uint8_t {
        adopted,
        early_data,
        stopped,   ///< Because of `error`.
        released,  ///< Also the answer to `adopt` from a shard that has no room for the peer.
        dial,      ///< `interface` has messages for `remote`, and no connection.
        device_detached,
    };
    Kind kind;
    Connection* connection = nullptr;
    Errc error = Errc::ok;
    std::uint8_t interface = 0, device = 0;
    Nid remote;
};

class Uplink {
public:
    /// False if there is no room now.
    virtual bool tell(const Notice& notice) noexcept = 0;

protected:
    ~Uplink() = default;
};

}  // namespace ulnet::lnd
