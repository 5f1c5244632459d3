// Takes the place of librdmacm, for ids that all live in this process and drive their own QPs.
// The model's one port is the interface ib0, which has 127.0.0.1 and 127.0.0.2, and reaches all of
// 127.0.0.0/8. No packet is sent, and no call waits.

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <rdma/rdma_cma.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "base/file_descriptor.hpp"
#include "model.hpp"

namespace {

// What an InfiniBand connection manager carries, and its reasons for a reject.
constexpr std::size_t request_room = 56, reply_room = 196, reject_room = 148;
constexpr int timed_out = 4, no_such_service = 8, consumer_defined = 28;

struct CmEvent : rdma_cm_event {
    std::array<std::byte, reply_room> private_data{};
};

struct CmChannel : rdma_event_channel {
    ulnet::FileDescriptor bell{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    std::deque<std::unique_ptr<CmEvent>> events;

    void update_bell() const {
        eventfd_t count = 0;
        eventfd_read(fd, &count);
        if (!events.empty()) eventfd_write(fd, 1);
    }
};

struct CmId : rdma_cm_id {
    enum class Stage {
        idle,
        bound,
        listening,
        resolved,
        dialling,
        asked,
        replied,
        connected,
        over
    };
    Stage stage = Stage::idle;
    bool reuses_address = false;
    bool holds_port = false;
    CmId* peer = nullptr;
    std::uint32_t peer_qp = 0;

    sockaddr_in& source() { return route.addr.src_sin; }
    sockaddr_in& destination() { return route.addr.dst_sin; }
};
using Stage = CmId::Stage;

std::mutex cm_mutex;
std::set<CmId*> cm_ids;

CmId& cm_id(rdma_cm_id* id) { return *static_cast<CmId*>(id); }
CmChannel& cm_channel(rdma_event_channel* channel) { return *static_cast<CmChannel*>(channel); }

int refuse(int error) {
    errno = error;
    return -1;
}

ibv_context* shared_context() {
    static ibv_context* const context = [] {
        ibv_device** devices = ibv_get_device_list(nullptr);
        ibv_context* opened = ibv_open_device(devices[0]);
        ibv_free_device_list(devices);
        return opened;
    }();
    return context;
}

CmEvent& raise(CmId& id, rdma_cm_event_type type, int status = 0) {
    CmChannel& channel = cm_channel(id.channel);
    CmEvent& event = *channel.events.emplace_back(std::make_unique<CmEvent>());
    event.id = &id;
    event.event = type;
    event.status = status;
    channel.update_bell();
    return event;
}

/// The receiver cannot tell how much of the room was used.
void carry(CmEvent& event, const rdma_conn_param& parameters, std::size_t room) {
    event.param.conn = parameters;
    std::copy_n(static_cast<const std::byte*>(parameters.private_data), parameters.private_data_len,
                event.private_data.begin());
    event.param.conn.private_data = event.private_data.data();
    event.param.conn.private_data_len = room;
}

bool is_on_port(const sockaddr_in& address) { return ntohl(address.sin_addr.s_addr) >> 24 == 127; }

template <class Matches>
CmId* find_holder(const sockaddr_in& address, Matches matches) {
    const auto found = std::find_if(cm_ids.begin(), cm_ids.end(), [&](CmId* id) {
        return id->holds_port && id->source().sin_port == address.sin_port &&
               id->source().sin_addr.s_addr == address.sin_addr.s_addr && matches(*id);
    });
    return found == cm_ids.end() ? nullptr : *found;
}

void place(CmId& id, const sockaddr_in& address) {
    id.source() = address;
    id.verbs = shared_context();
    id.port_num = 1;
    ibv_query_gid(id.verbs, id.port_num, ulnet::model::own_gid_index(),
                  &id.route.addr.addr.ibaddr.sgid);
}

int bind_id(CmId& id, sockaddr_in address) {
    if (id.stage != Stage::idle) return refuse(EINVAL);
    if (!is_on_port(address)) return refuse(EADDRNOTAVAIL);
    if (address.sin_port == 0) {
        std::uint16_t port = 32768;
        do {
            address.sin_port = htons(port++);
        } while (find_holder(address, [](const CmId&) { return true; }) != nullptr);
    }
    const auto excludes = [&](const CmId& other) {
        return !id.reuses_address || !other.reuses_address || other.stage == Stage::listening;
    };
    if (find_holder(address, excludes) != nullptr) return refuse(EADDRINUSE);
    place(id, address);
    id.holds_port = true;
    id.stage = Stage::bound;
    return 0;
}

/// Ends the connection, and gives the peer if it has yet to hear of that.
CmId* part(CmId& id) {
    id.stage = Stage::over;
    CmId* peer = std::exchange(id.peer, nullptr);
    if (peer != nullptr) {
        peer->peer = nullptr;
        peer->stage = Stage::over;
    }
    return peer;
}

void become_established(CmId& id) {
    id.stage = Stage::connected;
    raise(id, RDMA_CM_EVENT_ESTABLISHED);
}

CmId& make_id(rdma_event_channel* channel, void* context) {
    CmId& id = **cm_ids.insert(new CmId{}).first;
    id.channel = channel;
    id.context = context;
    id.ps = RDMA_PS_TCP;
    id.qp_type = IBV_QPT_RC;
    return id;
}

void destroy_id(CmId& id) {
    const Stage stage = id.stage;
    if (CmId* peer = part(id); peer != nullptr && stage == Stage::connected) {
        raise(*peer, RDMA_CM_EVENT_DISCONNECTED);
    } else if (peer != nullptr) {
        raise(*peer, RDMA_CM_EVENT_REJECTED,
              stage == Stage::dialling ? timed_out : consumer_defined);
    }
    CmChannel& channel = cm_channel(id.channel);
    std::vector<CmId*> unreported;
    for (const auto& event : channel.events) {
        if (event->listen_id == &id) unreported.push_back(&cm_id(event->id));
    }
    for (CmId* request : unreported) destroy_id(*request);
    std::erase_if(channel.events, [&](const auto& event) { return event->id == &id; });
    channel.update_bell();
    cm_ids.erase(&id);
    delete &id;
}

}  // namespace

int getifaddrs(ifaddrs** first) noexcept {
    static char name[] = "ib0";
    static sockaddr_in addresses[] = {{AF_INET, 0, {htonl(0x7f000001)}},
                                      {AF_INET, 0, {htonl(0x7f000002)}}};
    static ifaddrs entries[] = {
        {&entries[1], name, IFF_UP | IFF_RUNNING, reinterpret_cast<sockaddr*>(&addresses[0])},
        {nullptr, name, IFF_UP | IFF_RUNNING, reinterpret_cast<sockaddr*>(&addresses[1])}};
    *first = entries;
    return 0;
}

void freeifaddrs(ifaddrs* /*first*/) noexcept {}

rdma_event_channel* rdma_create_event_channel() {
    auto* channel = new CmChannel{};
    channel->fd = channel->bell.get();
    return channel;
}

void rdma_destroy_event_channel(rdma_event_channel* channel) { delete &cm_channel(channel); }

int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* context,
                   rdma_port_space /*space*/) {
    const std::lock_guard lock{cm_mutex};
    *id = &make_id(channel, context);
    return 0;
}

int rdma_destroy_id(rdma_cm_id* id) {
    const std::lock_guard lock{cm_mutex};
    destroy_id(cm_id(id));
    return 0;
}

int rdma_set_option(rdma_cm_id* id, int level, int name, void* value, std::size_t /*size*/) {
    const std::lock_guard lock{cm_mutex};
    if (level == RDMA_OPTION_ID && name == RDMA_OPTION_ID_REUSEADDR) {
        cm_id(id).reuses_address = *static_cast<int*>(value) != 0;
    }
    return 0;
}

int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
    const std::lock_guard lock{cm_mutex};
    return bind_id(cm_id(id), *reinterpret_cast<sockaddr_in*>(address));
}

int rdma_listen(rdma_cm_id* id, int /*backlog*/) {
    const std::lock_guard lock{cm_mutex};
    if (cm_id(id).stage != Stage::bound) return refuse(EINVAL);
    const auto is_other = [id](const CmId& other) { return &other != id; };
    if (find_holder(cm_id(id).source(), is_other) != nullptr) return refuse(EADDRINUSE);
    cm_id(id).stage = Stage::listening;
    return 0;
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* source, sockaddr* destination, int /*timeout*/) {
    const std::lock_guard lock{cm_mutex};
    CmId& self = cm_id(id);
    if (self.stage == Stage::idle && source != nullptr &&
        bind_id(self, *reinterpret_cast<sockaddr_in*>(source)) != 0) {
        return -1;
    }
    if (self.stage != Stage::bound) return refuse(EINVAL);
    self.destination() = *reinterpret_cast<sockaddr_in*>(destination);
    if (is_on_port(self.destination())) {
        self.stage = Stage::resolved;
        raise(self, RDMA_CM_EVENT_ADDR_RESOLVED);
    } else {
        raise(self, RDMA_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
    }
    return 0;
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout*/) {
    const std::lock_guard lock{cm_mutex};
    if (cm_id(id).stage != Stage::resolved) return refuse(EINVAL);
    raise(cm_id(id), RDMA_CM_EVENT_ROUTE_RESOLVED);
    return 0;
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
    const std::lock_guard lock{cm_mutex};
    const CmId& self = cm_id(id);
    if (attributes->qp_state != IBV_QPS_INIT && (self.peer_qp == 0 || self.stage == Stage::over)) {
        return refuse(EINVAL);
    }
    *mask = ulnet::model::attributes_for(attributes->qp_state, self.peer_qp, *attributes);
    // As in the kernel, a dialler's QP gets remote access only from a second move to INIT.
    if (self.peer_qp == 0) attributes->qp_access_flags = 0;
    return 0;
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters) {
    const std::lock_guard lock{cm_mutex};
    CmId& self = cm_id(id);
    if (self.stage != Stage::resolved || parameters->private_data_len > request_room) {
        return refuse(EINVAL);
    }
    CmId* listener = find_holder(self.destination(),
                                 [](const CmId& other) { return other.stage == Stage::listening; });
    if (listener == nullptr) {
        part(self);
        raise(self, RDMA_CM_EVENT_REJECTED, no_such_service);
        return 0;
    }
    CmId& request = make_id(listener->channel, listener->context);
    place(request, self.destination());
    request.destination() = self.source();
    request.stage = Stage::asked;
    request.peer = &self;
    request.peer_qp = parameters->qp_num;
    self.stage = Stage::dialling;
    self.peer = &request;
    CmEvent& event = raise(request, RDMA_CM_EVENT_CONNECT_REQUEST);
    event.listen_id = listener;
    carry(event, *parameters, request_room);
    return 0;
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
    const std::lock_guard lock{cm_mutex};
    CmId& self = cm_id(id);
    if (self.stage != Stage::asked || parameters->private_data_len > reply_room) {
        return refuse(EINVAL);
    }
    self.stage = Stage::replied;
    self.peer->peer_qp = parameters->qp_num;
    carry(raise(*self.peer, RDMA_CM_EVENT_CONNECT_RESPONSE), *parameters, reply_room);
    return 0;
}

int rdma_reject(rdma_cm_id* id, const void* data, std::uint8_t length) {
    const std::lock_guard lock{cm_mutex};
    CmId& self = cm_id(id);
    if (self.peer == nullptr || self.stage == Stage::connected || length > reject_room) {
        return refuse(EINVAL);
    }
    carry(raise(*part(self), RDMA_CM_EVENT_REJECTED, consumer_defined),
          {.private_data = data, .private_data_len = length}, reject_room);
    return 0;
}

int rdma_establish(rdma_cm_id* id) {
    const std::lock_guard lock{cm_mutex};
    CmId& self = cm_id(id);
    if (self.stage != Stage::dialling || self.peer_qp == 0) return refuse(EINVAL);
    self.stage = Stage::connected;
    if (self.peer->stage == Stage::replied) become_established(*self.peer);
    return 0;
}

int rdma_notify(rdma_cm_id* id, ibv_event_type /*event*/) {
    const std::lock_guard lock{cm_mutex};
    CmId& self = cm_id(id);
    if (self.stage != Stage::replied)
        return refuse(self.stage == Stage::connected ? EISCONN : EINVAL);
    become_established(self);
    return 0;
}

int rdma_disconnect(rdma_cm_id* id) {
    const std::lock_guard lock{cm_mutex};
    CmId& self = cm_id(id);
    if (self.stage != Stage::connected) return refuse(EINVAL);
    raise(*part(self), RDMA_CM_EVENT_DISCONNECTED);
    raise(self, RDMA_CM_EVENT_DISCONNECTED);
    return 0;
}

int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
    const std::lock_guard lock{cm_mutex};
    CmChannel& self = cm_channel(channel);
    if (self.events.empty()) return refuse(EAGAIN);
    *event = self.events.front().release();
    self.events.pop_front();
    self.update_bell();
    return 0;
}

int rdma_ack_cm_event(rdma_cm_event* event) {
    delete static_cast<CmEvent*>(event);
    return 0;
}
