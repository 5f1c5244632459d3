// One seeded script runs twice on the model: through libmlx5, and through the driver's rings. The
// model reuses its numbers, so the two transcripts must be equal, QP numbers and keys included.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <span>

#include "mlx5/completion_ring.hpp"
#include "mlx5/rig.hpp"
#include "mlx5/work_rings.hpp"

namespace ulnet::driver::mlx5 {
namespace {

constexpr std::uint32_t buffer_size = 4096;

struct Request {
    ibv_wr_opcode opcode;
    bool is_inline = false;
    bool signalled = false;
    std::uint64_t id = 0;
    Extent extent{};
    std::uint64_t remote_address = 0;
    std::uint32_t key = 0;  ///< To write with, to bind under or to invalidate.
    ibv_mw* window = nullptr;
};

struct Report {
    std::uint32_t qp_number;
    std::uint64_t id;  ///< Of a request, or the address of a receive's buffer.
    ibv_wc_status status;
    std::uint32_t detail;  ///< An arrival's length, or the vendor's error.
};

/// Posts to the two ends of a connection, and polls the CQ that they share.
class Poster {
public:
    virtual ~Poster() = default;
    virtual void attach(ibv_qp* qp) = 0;
    virtual void forget(std::uint32_t qp_number) = 0;
    virtual void post(ibv_qp* qp, std::span<const Request> requests) = 0;
    virtual void post_receive(ibv_qp* qp, Extent buffer) = 0;
    virtual std::vector<Report> poll() = 0;
    /// What free blocks of the send ring are filled with.
    virtual int filler() const = 0;
};

class LibraryPoster final : public Poster {
public:
    LibraryPoster(rig::Adapter& adapter, ibv_cq* cq) : region_{adapter.region()}, cq_{cq} {}

    void attach(ibv_qp* /*qp*/) override {}
    void forget(std::uint32_t /*qp_number*/) override {}
    // libmlx5 does not write the fields that a UMR's mask leaves out.
    int filler() const override { return 0; }

    void post(ibv_qp* qp, std::span<const Request> requests) override {
        std::vector<ibv_send_wr> chain(requests.size());
        std::vector<ibv_sge> extents(requests.size());
        for (std::size_t n = 0; n < requests.size(); ++n) {
            extents[n] = entry_for(requests[n].extent);
            chain[n] = translate(requests[n], extents[n]);
            if (n > 0) chain[n - 1].next = &chain[n];
        }
        ibv_send_wr* refused = nullptr;
        rig::require(ibv_post_send(qp, chain.data(), &refused), "ibv_post_send");
    }

    void post_receive(ibv_qp* qp, Extent buffer) override {
        rig::post_receive(qp, rig::address(buffer.data), entry_for(buffer));
    }

    std::vector<Report> poll() override {
        std::vector<Report> reports;
        for (const ibv_wc& wc : rig::poll_all(cq_)) {
            const std::uint32_t length = wc.opcode == IBV_WC_RECV ? wc.byte_len : 0;
            reports.push_back({wc.qp_num, wc.wr_id, wc.status,
                               wc.status == IBV_WC_SUCCESS ? length : wc.vendor_err});
        }
        return reports;
    }

private:
    static ibv_sge entry_for(Extent extent) {
        return {rig::address(extent.data), extent.length, extent.key};
    }

    ibv_send_wr translate(const Request& request, ibv_sge& extent) const {
        ibv_send_wr wr{.wr_id = request.id, .opcode = request.opcode};
        if (request.signalled) wr.send_flags |= IBV_SEND_SIGNALED;
        if (request.is_inline) wr.send_flags |= IBV_SEND_INLINE;
        if (request.opcode == IBV_WR_BIND_MW) {
            wr.bind_mw = {request.window,
                          request.key,
                          {region_, extent.addr, extent.length, IBV_ACCESS_REMOTE_WRITE}};
        } else if (request.opcode == IBV_WR_LOCAL_INV) {
            wr.invalidate_rkey = request.key;
        } else {
            wr.sg_list = &extent;
            wr.num_sge = 1;
            wr.wr.rdma = {request.remote_address, request.key};
        }
        return wr;
    }

    ibv_mr* region_;
    ibv_cq* cq_;
};

class DirectPoster final : public Poster {
public:
    DirectPoster(rig::Adapter& adapter, ibv_cq* cq)
        : key_{adapter.region()->lkey}, completions_{rig::ring_of(cq)} {}

    void attach(ibv_qp* qp) override {
        const mlx5dv_qp rings = rig::rings_of(qp);
        if (doorbell_.address() == nullptr) doorbell_ = Doorbell{rings.bf.reg, rings.bf.size};
        ends_.insert_or_assign(
            qp->qp_num, End{SendRing{rings, qp->qp_num}, ReceiveRing{rings, buffer_size, key_}});
    }
    void forget(std::uint32_t qp_number) override { completions_.purge(qp_number); }
    // The driver must write every byte that it hands over.
    int filler() const override { return 0xee; }

    void post(ibv_qp* qp, std::span<const Request> requests) override {
        End& end = ends_.at(qp->qp_num);
        for (const Request& request : requests) {
            build(end.sends, request);
            end.ids[end.sends.last_index()] = request.id;
            if (request.signalled) end.sends.signal_last();
        }
        end.sends.ring(doorbell_);
    }

    void post_receive(ibv_qp* qp, Extent buffer) override {
        End& end = ends_.at(qp->qp_num);
        end.buffers.push_back(const_cast<std::byte*>(buffer.data));
        end.receives.set(end.posted++, buffer.data);
        end.receives.post(end.posted);
    }

    std::vector<Report> poll() override {
        std::vector<Report> reports;
        completions_.consume(UINT_MAX, [&](Entry entry) {
            End& end = ends_.at(entry.qp_number());
            Report report{entry.qp_number(), 0, entry.status(), 0};
            std::byte* buffer = entry.of_request() ? nullptr : end.take_buffer();
            report.id = entry.of_request() ? end.ids.at(entry.index()) : rig::address(buffer);
            if (report.status != IBV_WC_SUCCESS) report.detail = entry.vendor_error();
            if (entry.received()) {
                report.detail = entry.length();
                if (entry.holds_message()) entry.copy_message(buffer);
            }
            reports.push_back(report);
        });
        return reports;
    }

private:
    struct End {
        SendRing sends;
        ReceiveRing receives;
        std::map<std::uint16_t, std::uint64_t> ids;
        std::deque<std::byte*> buffers;
        std::uint32_t posted = 0;

        std::byte* take_buffer() {
            std::byte* oldest = buffers.at(0);
            buffers.pop_front();
            return oldest;
        }
    };

    static void build(SendRing& ring, const Request& request) {
        if (request.opcode == IBV_WR_BIND_MW) {
            ring.bind(request.window->rkey, request.key, request.extent);
        } else if (request.opcode == IBV_WR_LOCAL_INV) {
            ring.invalidate(request.key);
        } else if (request.opcode == IBV_WR_RDMA_WRITE) {
            ring.write(request.extent, request.remote_address, request.key);
        } else if (request.is_inline) {
            ring.send_inline(request.extent.data, request.extent.length);
        } else {
            ring.send(request.extent);
        }
    }

    std::uint32_t key_;
    CompletionRing completions_;
    Doorbell doorbell_;
    std::map<std::uint32_t, End> ends_;
};

struct Plan {
    std::uint16_t entry_size;
    unsigned requests;
    unsigned faults_from;  ///< Until then one connection lasts, so that its indices wrap.
    bool watch_doorbells = false;
};

struct Transcript {
    std::vector<std::string> lines;
    std::set<ibv_wc_status> statuses;
    unsigned longest_run_in_blocks = 0;
};

class Script {
public:
    Script(rig::Adapter& adapter, ibv_cq* cq, Poster& poster, const Plan& plan)
        : adapter_{adapter}, cq_{cq}, poster_{poster}, plan_{plan} {
        std::generate_n(adapter.memory(), rig::Adapter::memory_size,
                        [next = 0U]() mutable { return std::byte(++next % 251); });
    }

    Transcript run() {
        reconnect();
        while (made_ < plan_.requests) {
            const bool faulty = made_ >= plan_.faults_from && below(20) == 0;
            const unsigned from = plan_.watch_doorbells ? 0 : below(2);
            post_batch(ends_[from], ends_[1 - from], faulty);
            // Sometimes a QP goes while the CQ holds its entries among those of the other.
            if (faulty && below(2) == 0) close(ends_[below(2)]);
            collect();
            if (faulty) reconnect();
        }
        note_bytes("sinks", adapter_.memory() + sinks_at, area_size);
        return std::move(transcript_);
    }

private:
    static constexpr std::size_t area_size = 1 << 16, sinks_at = area_size;
    static constexpr std::size_t buffers_at = 2 * area_size;
    static constexpr unsigned largest_batch = 8, buffers_per_end = 2 * largest_batch;

    struct Window {
        rig::Owned<ibv_mw> object;
        std::optional<Extent> bound;
    };
    struct End {
        rig::Owned<ibv_qp> qp{nullptr, nullptr};
        mlx5dv_qp rings{};
        std::vector<Window> windows;
        unsigned blocks = 0;
    };

    unsigned below(std::size_t limit) { return random_() % limit; }

    Extent extent_in(std::size_t area, std::uint32_t length) {
        return {adapter_.memory() + area + below(area_size - 2 * buffer_size), length,
                adapter_.region()->lkey};
    }

    void close(End& end) {
        if (!end.qp) return;
        const std::uint32_t number = end.qp->qp_num;
        end = End{};
        poster_.forget(number);
    }

    void reconnect() {
        for (End& end : ends_) close(end);
        for (End& end : ends_) {
            end.qp = adapter_.make_qp(cq_);
            end.rings = rig::rings_of(end.qp.get());
            std::memset(end.rings.sq.buf, poster_.filler(), end.rings.sq.wqe_cnt * block_size);
            poster_.attach(end.qp.get());
            for (int n = 0; n < 3; ++n) {
                end.windows.push_back({adapter_.make_window(), std::nullopt});
                end.windows.back().object->rkey &= ~0xffU;  // Its first tag varies between runs.
            }
        }
        rig::connect(ends_[0].qp.get(), ends_[1].qp.get());
        for (unsigned n = 0; n < 2 * buffers_per_end; ++n) {
            give_buffer(ends_[n % 2], adapter_.memory() + buffers_at + n * buffer_size);
        }
    }

    void give_buffer(End& end, const std::byte* buffer) {
        poster_.post_receive(end.qp.get(), {buffer, buffer_size, adapter_.region()->lkey});
    }

    Request change_window(Window& window) {
        ibv_mw* object = window.object.get();
        if (window.bound) {
            window.bound.reset();
            return {.opcode = IBV_WR_LOCAL_INV, .key = object->rkey};
        }
        window.bound = extent_in(sinks_at, 1 + below(2 * buffer_size));
        return {.opcode = IBV_WR_BIND_MW,
                .extent = *window.bound,
                .key = ibv_inc_rkey(object->rkey),
                .window = object};
    }

    Request write_into(const Window& window) {
        const std::uint32_t offset = below(window.bound->length);
        return {.opcode = IBV_WR_RDMA_WRITE,
                .extent = extent_in(0, 1 + below(window.bound->length - offset)),
                .remote_address = rig::address(window.bound->data) + offset,
                .key = window.object->rkey};
    }

    Request make_request(End& end, End& peer, std::set<const Window*>& changed) {
        const unsigned kind = below(10);
        Window& own = end.windows[below(end.windows.size())];
        const Window& theirs = peer.windows[below(peer.windows.size())];
        if (kind < 3 && changed.insert(&own).second) return change_window(own);
        if (kind < 6 && theirs.bound) return write_into(theirs);
        const bool is_inline = below(3) > 0;
        const unsigned limit = is_inline ? SendRing::max_inline : buffer_size;
        return {.opcode = IBV_WR_SEND,
                .is_inline = is_inline,
                .extent = extent_in(0, 1 + below(below(2) == 0 ? 70 : limit))};
    }

    void spoil(End& end, std::vector<Request>& batch) {
        Request& victim = batch[below(batch.size())];
        const unsigned how = below(3);
        if (how == 0) {
            model::fail_next_request(end.qp->qp_num, 1 + below(0x23));
        } else if (how == 1) {
            victim = {.opcode = IBV_WR_SEND, .extent = extent_in(0, buffer_size + 1)};
        } else {
            victim = {.opcode = IBV_WR_RDMA_WRITE, .extent = extent_in(0, 8), .key = 0xbad00};
        }
    }

    void post_batch(End& end, End& peer, bool faulty) {
        std::vector<Request> batch(below(2) == 0 ? 1 : 1 + below(largest_batch));
        std::set<const Window*> changed;
        for (Request& request : batch) request = make_request(end, peer, changed);
        if (faulty) spoil(end, batch);
        for (Request& request : batch) {
            request.id = ++made_;
            request.signalled = below(4) == 0 || &request == &batch.back();
        }
        if (plan_.watch_doorbells) model::watch_doorbell(end.qp->qp_num);
        poster_.post(end.qp.get(), batch);
        model::step();
        for (const Request& request : batch) {
            if (request.window != nullptr) request.window->rkey = request.key;
            note_wqe(end, request);
        }
    }

    void note_wqe(End& end, const Request& request) {
        std::vector<std::byte> wqe;
        std::size_t size = block_size;
        while (wqe.size() < size) {
            auto* block = static_cast<std::byte*>(end.rings.sq.buf) +
                          end.blocks++ % end.rings.sq.wqe_cnt * block_size;
            wqe.insert(wqe.end(), block, block + block_size);
            std::memset(block, poster_.filler(), block_size);
            size = std::to_integer<std::size_t>(wqe[7]) * 16;
        }
        // The padding after inline data is the one thing that may differ.
        note_bytes("WQE", wqe.data(), request.is_inline ? 20 + request.extent.length : size);
        transcript_.longest_run_in_blocks = std::max(transcript_.longest_run_in_blocks, end.blocks);
    }

    void collect() {
        for (const Report& report : poster_.poll()) {
            note_bytes("CQE", reinterpret_cast<const std::byte*>(&report.id), sizeof report.id);
            transcript_.lines.back() += fmt::format(" {} {} {}", report.qp_number,
                                                    static_cast<int>(report.status), report.detail);
            transcript_.statuses.insert(report.status);
            if (report.status != IBV_WC_SUCCESS || report.detail == 0) continue;
            const auto* buffer = reinterpret_cast<const std::byte*>(report.id);
            note_bytes("message", buffer, report.detail);
            for (End& end : ends_) {
                if (end.qp && end.qp->qp_num == report.qp_number) give_buffer(end, buffer);
            }
        }
    }

    void note_bytes(std::string what, const std::byte* bytes, std::size_t size) {
        transcript_.lines.push_back(
            std::move(what.append(reinterpret_cast<const char*>(bytes), size)));
    }

    rig::Adapter& adapter_;
    ibv_cq* cq_;
    Poster& poster_;
    Plan plan_;
    std::mt19937 random_{987};
    std::array<End, 2> ends_;
    unsigned made_ = 0;
    Transcript transcript_;
};

template <class Side>
Transcript transcribe(rig::Adapter& adapter, const Plan& plan) {
    const auto cq = adapter.make_cq(63, plan.entry_size);
    Side poster{adapter, cq.get()};
    return Script{adapter, cq.get(), poster, plan}.run();
}

/// Returns the driver's.
Transcript expect_equal_transcripts(const Plan& plan) {
    rig::Adapter adapter;
    const Transcript expected = transcribe<LibraryPoster>(adapter, plan);
    Transcript actual = transcribe<DirectPoster>(adapter, plan);
    const auto [theirs, ours] = std::mismatch(expected.lines.begin(), expected.lines.end(),
                                              actual.lines.begin(), actual.lines.end());
    if (theirs != expected.lines.end() && ours != actual.lines.end()) {
        EXPECT_EQ(*ours, *theirs) << "at line " << ours - actual.lines.begin();
    }
    EXPECT_EQ(actual.lines.size(), expected.lines.size());
    return actual;
}

TEST(Mlx5Rings, AgreeWithLibmlx5OnAHundredThousandRequestsAndTheirCompletions) {
    const model::Census before = model::census();
    const Transcript transcript =
        expect_equal_transcripts({.entry_size = 64, .requests = 100'000, .faults_from = 80'000});

    EXPECT_GT(transcript.longest_run_in_blocks, 1U << 16);
    // Success, each of the 13 syndromes, and those that have no name.
    EXPECT_EQ(transcript.statuses.size(), 15U);
    const model::Census after = model::census();
    for (const auto kind : {&model::Census::sends, &model::Census::writes, &model::Census::binds,
                            &model::Census::invalidations, &model::Census::scattered_to_cqe}) {
        EXPECT_GT(after.*kind - before.*kind, 10'000U);
    }
}

TEST(Mlx5Rings, AgreeWithLibmlx5WhenEntriesTake128Bytes) {
    expect_equal_transcripts({.entry_size = 128, .requests = 10'000, .faults_from = 2'000});
}

TEST(Mlx5Rings, WriteWqesThenTheRecordThenTheDoorbellAndUseBlueFlameAsOftenAsLibmlx5) {
    const Plan plan{
        .entry_size = 64, .requests = 3'000, .faults_from = 3'000, .watch_doorbells = true};
    rig::Adapter adapter;
    const std::uint64_t before = model::census().blueflame_posts;
    transcribe<LibraryPoster>(adapter, plan);
    const std::uint64_t by_library = model::census().blueflame_posts - before;
    transcribe<DirectPoster>(adapter, plan);

    EXPECT_GT(by_library, 500U);
    EXPECT_EQ(model::census().blueflame_posts - before, 2 * by_library);
}

}  // namespace
}  // namespace ulnet::driver::mlx5
