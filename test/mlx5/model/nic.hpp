#pragma once

/// \file
/// The adapter's state. It shares no code with the driver, so that their mistakes cannot cancel.

#include <infiniband/mlx5dv.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "event_file.hpp"
#include "model.hpp"

namespace ulnet::model {

inline constexpr std::size_t block_size = MLX5_SEND_WQE_BB, unit_size = 16;
inline constexpr std::size_t register_size = 512, half_register = register_size / 2;
inline constexpr std::size_t first_register = 0x800, registers_per_page = 2;
inline constexpr std::size_t largest_wqe = 1024;
/// What the adapter leaves in a CQ's arm record, to tell the next request from the last.
inline constexpr std::uint32_t arm_taken = 0xffffffff;

/// An open device.
struct Context {
    std::shared_ptr<EventFile> async_events;
    std::vector<std::byte*> fixed_pages;  ///< Doorbell pages. The first also serves every CQ.
    std::vector<std::byte*> domain_pages;
    unsigned next_fixed_register = 0;
};

/// The events of one object, counted because destroying it waits for each to be acknowledged.
struct EventSource {
    std::shared_ptr<EventFile> file;
    std::uint64_t user_handle = 0;
    unsigned raised = 0;

    void raise(std::uint64_t type = 0) {
        if (file && file->push({user_handle, type})) ++raised;
    }
    unsigned close() const { return file ? raised - file->withdraw(user_handle) : 0; }
};

struct Cq {
    Context* context;
    std::byte* entries;
    std::uint32_t* record;
    std::uint32_t count;
    std::uint32_t entry_size;
    EventSource events;
    std::uint32_t produced = 0;
    std::optional<std::uint32_t> armed;  ///< The arm record.
    std::optional<std::uint32_t> spent_sequence;
};

/// A registration or a type 2 window.
struct Key {
    bool window = false;
    bool free = false;
    std::uint8_t tag = 0;
    std::uint32_t pd = 0;
    unsigned access = 0;
    std::uint64_t start = 0;
    std::uint64_t length = 0;
    std::uint32_t qp_number = 0;   ///< A window serves only the QP that bound it.
    std::uint32_t parent = 0;      ///< A window's registration,
    std::uint64_t translated = 0;  ///< and where in it the window starts.
};

struct Qp {
    Context* context;
    std::uint32_t number;
    std::uint32_t user_index;
    std::uint32_t pd;
    Cq* send_cq;
    Cq* receive_cq;
    std::byte* receive_ring;
    std::uint32_t receive_count;
    std::uint32_t receive_stride;
    std::byte* send_ring;
    std::uint32_t send_blocks;
    std::uint32_t* record;
    std::byte* doorbell;
    bool scatters_to_cqe;
    EventSource events;

    ibv_qp_state state = IBV_QPS_RESET;
    unsigned access = 0;
    std::uint32_t peer = 0;
    std::uint16_t announced = 0;  ///< Send blocks, as of the last doorbell.
    std::uint16_t executed = 0;
    std::uint16_t reported = 0;  ///< Blocks up to here may be reused: a CQE has said so.
    std::uint16_t received = 0;
    bool fence_due = false;
    std::uint8_t planted_syndrome = 0;
    std::optional<std::chrono::steady_clock::time_point> stalled_since;

    std::byte* block(unsigned index) const {
        return send_ring + (index & (send_blocks - 1)) * block_size;
    }
    std::uint16_t read_record(unsigned which) const {
        return be32toh(__atomic_load_n(&record[which], __ATOMIC_ACQUIRE));
    }
    /// The WQE that starts at a block, made contiguous.
    std::vector<std::byte> fetch(std::uint16_t index) const;
};

struct Nic {
    std::mutex mutex;
    std::map<int, Context> contexts;  ///< By descriptor, as are the channels.
    std::map<int, std::shared_ptr<EventFile>> channels;
    std::map<std::uint32_t, Cq> cqs;
    std::map<std::uint32_t, Qp> qps;
    std::map<std::uint32_t, Key> keys;  ///< By a key's upper 24 bits.
    std::optional<std::uint32_t> next_qp_number;
    std::uint32_t last_pd = 0;
    std::uint8_t last_tag = 0;

    unsigned steppers = 0;
    Defect defect = Defect::none;
    std::atomic<bool> ethernet = false;
    Census census;
    std::string* violations = nullptr;

    /// Returns whether there was anything to do.
    bool step();
    void violate(const std::string& rule) const;
    void complete(Cq& cq, const mlx5_cqe64& entry, std::span<const std::byte> payload = {});
    /// Where `length` bytes are, if the key gives this QP that access to all of them.
    std::byte* translate(const Qp& qp, std::uint32_t key, std::uint64_t address,
                         std::uint64_t length, unsigned access) const;
};

/// Callers hold its mutex.
Nic& nic();
void start_nic_thread();

/// Executes or flushes what a QP has ready, and returns whether there was any.
bool run_queues(Qp& qp);
/// Judges the post that `watch_doorbell` trapped, if there is one.
void judge_watched_doorbell();

// The kernel's part. Each takes the mutex.

void open_context(int fd);
void close_file(int fd);
void add_doorbell_page(int fd, std::uint64_t page_offset, std::byte* page);
/// Returns 0 or an errno.
int run_command(int fd, std::span<const std::byte> command);
/// Asks for `close_file` when the program closes this descriptor.
void report_close_of(int fd);

}  // namespace ulnet::model
