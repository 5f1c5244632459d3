
#include <ulnet/status.hpp>

namespace ulnet {

const char* name(Waiting waiting) noexcept {
    switch (waiting) {
        case Waiting::nothing:
            return "nothing";
        case Waiting::connection:
            return "connection";
        case Waiting::credit:
            return "credit";
        case Waiting::reserved_credit:
            return "reserved_credit";
        case Waiting::send_slot:
            return "send_slot";
        case Waiting::resource:
            return "resource";
    }
    return "unknown";
}

const char* name(ConnectionState state) noexcept {
    switch (state) {
        case ConnectionState::connecting:
            return "connecting";
        case ConnectionState::established:
            return "established";
        case ConnectionState::closing:
            return "closing";
        case ConnectionState::draining:
            return "draining";
    }
    return "unknown";
}

}  // namespace ulnet
