// Serves a file as a block device:   truncate -s 1G disk && block_server 1@shm disk

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "block_protocol.hpp"
#include "support.hpp"

using namespace ulnet;

/// Works on a few requests at once. Others wait on the lazy portal, and their data with the client.
class BlockServer {
public:
    BlockServer(Node& node, std::span<std::byte> disk) : disk_{disk} {
        for (Job& job : jobs_) job.staging = must(node.allocate(max_payload));
    }

    void open(Shard& shard) {
        queue_ = must(shard.open());
        must(shard.set_lazy(request_portal, true));
        for (std::size_t index = 0; index < jobs_.size(); ++index) await_request(index);
    }

    void run(Shard& shard) {
        while (!shard.stopping()) {
            for (const Event& event : queue_.wait()) advance(event);
        }
        queue_.close();
    }

private:
    /// A job has one entry or operation at a time, whose `user` is the job's index.
    struct Job {
        Request request{};
        Nid client;
        Buffer staging;
    };

    void advance(const Event& event) {
        const Job& job = jobs_[event.user];
        // After a failure the client asks again.
        if (!event.ok() || event.type == EventType::sent) return await_request(event.user);
        if (event.type == EventType::put) return move_data(event);
        if (event.length != job.request.length) return await_request(event.user);
        // Only a write that has arrived whole reaches the disk.
        if (event.type == EventType::replied) {
            std::memcpy(disk_.data() + job.request.offset, job.staging.data(), event.length);
        }
        reply(event.user, done);
    }

    void await_request(std::size_t index) {
        must(queue_.attach({.portal = request_portal,
                            .buffer = std::as_writable_bytes(std::span{&jobs_[index].request, 1}),
                            .threshold = 1,
                            .user = index}))
            .detach();
    }

    void move_data(const Event& arrival) {
        if (arrival.length != sizeof(Request)) return await_request(arrival.user);
        Job& job = jobs_[arrival.user];
        job.client = arrival.peer;
        const Request& request = job.request;
        if (request.length > max_payload || request.offset > disk_.size() ||
            request.length > disk_.size() - request.offset) {
            return reply(arrival.user, out_of_range);
        }
        const std::span<std::byte> data = job.staging.bytes().first(request.length);
        if (request.is_write != 0) {
            must(queue_.get({.target = job.client,
                             .portal = data_portal,
                             .timeout_ms = attempt_ms,
                             .match_bits = request.id,
                             .sink = data,
                             .user = arrival.user}));
        } else {
            std::memcpy(data.data(), disk_.data() + request.offset, data.size());
            must(queue_.put({.target = job.client,
                             .portal = data_portal,
                             .ack = true,
                             .timeout_ms = attempt_ms,
                             .match_bits = request.id,
                             .payload = data,
                             .user = arrival.user}));
        }
    }

    void reply(std::size_t index, Verdict verdict) {
        must(queue_.put({.target = jobs_[index].client,
                         .portal = reply_portal,
                         .timeout_ms = attempt_ms,
                         .match_bits = jobs_[index].request.id,
                         .header_data = verdict,
                         .user = index}));
    }

    std::span<std::byte> disk_;
    std::array<Job, 8> jobs_;
    Queue queue_;
};

int main(int argc, char** argv) {
    if (argc != 3) return std::cerr << "usage: block_server SPEC FILE\n", 2;
    // A mapped file stands in for a polled device. It outlives the process, but not the machine.
    const int file = open(argv[2], O_RDWR | O_CLOEXEC);
    if (file < 0) die(std::string{argv[2]} + ": " + std::strerror(errno));
    const auto size = static_cast<std::size_t>(lseek(file, 0, SEEK_END));
    void* disk = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (disk == MAP_FAILED) die(std::string{argv[2]} + " cannot be mapped; is it empty?");

    Node node = must(Node::start(argv[1]));
    std::array servers{BlockServer{node, {static_cast<std::byte*>(disk), size}}};
    serve(node, servers);
}
