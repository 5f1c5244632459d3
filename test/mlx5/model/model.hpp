#pragma once

/// \file
/// A ConnectX without hardware. A program linked with this library finds one adapter, `mlx5_0`,
/// through the unmodified libibverbs and libmlx5, and rdma_cm joins its connections in the process.
///
/// What real hardware refuses, such as a bad key, gives an error completion. What would make it
/// misbehave, such as an overrun ring, is a violation, and aborts the program.

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>

namespace ulnet::model {

/// The adapter runs on a thread of its own, except while one of these exists. It then does not
/// wait for a peer that is not ready, either.
class Stepped {
public:
    Stepped();
    Stepped(const Stepped&) = delete;
    Stepped& operator=(const Stepped&) = delete;
    ~Stepped();
};

/// Does all the work that doorbells have announced.
void step();

/// While one exists, violations are collected instead of fatal.
class Violations {
public:
    Violations();
    Violations(const Violations&) = delete;
    Violations& operator=(const Violations&) = delete;
    ~Violations();

    /// Those since the last call, a line each.
    std::string take();

private:
    std::string text_;
};

/// Traps the QP's next post, which must be the only one before the next `step`. That step checks
/// the order of its stores, and all that it wrote to the doorbell register. Needs `Stepped`.
void watch_doorbell(std::uint32_t qp_number);

/// Fills in what takes a QP to INIT, RTR or RTS, and returns the mask for `ibv_modify_qp`.
int attributes_for(ibv_qp_state state, std::uint32_t peer_qp_number, ibv_qp_attr& attributes);

/// Makes the QP's next request fail with this syndrome.
void fail_next_request(std::uint32_t qp_number, std::uint8_t syndrome);

/// Gives the next QP this number, which is not in use, instead of the lowest that is free.
void number_next_qp(std::uint32_t qp_number);

/// Ways of being a different adapter from the one that the driver expects.
enum class Defect : std::uint8_t {
    none,
    garbles_inline_data,
    misplaces_writes,
    ignores_invalidation,
    never_notifies,
    no_windows,
    port_down,
};
void set_defect(Defect defect);

/// Makes the port one for RoCE, or else for InfiniBand as at first. No device may be open.
void use_ethernet(bool ethernet);
/// Which of the port's GIDs goes with its addresses.
int own_gid_index();

struct Census {
    std::uint64_t sends = 0;
    std::uint64_t writes = 0;
    std::uint64_t binds = 0;
    std::uint64_t invalidations = 0;
    std::uint64_t scattered_to_cqe = 0;
    std::uint64_t blueflame_posts = 0;  ///< Of those that were watched.
    std::size_t live_objects = 0;       ///< QPs, CQs and keys.
};
Census census();

}  // namespace ulnet::model
