#pragma once

#include <vector>

#include <ulnet/status.hpp>

#include "runtime/shard_core.hpp"

namespace ulnet::runtime {

/// Takes down a shard's part of a Status, a few rows in each pass and without allocating.
class Survey final : public ShardTask {
public:
    /// `rows` is room for paths, and as much again for connections.
    explicit Survey(std::size_t rows);
    virtual ~Survey() = default;

    bool run(ShardCore& shard) noexcept override;
    void append_to(Status& status) const;

private:
    void note(const lnet::Path& path) noexcept;
    void note_shard(ShardCore& shard) noexcept;

    std::uint32_t next_path_ = 0;
    ShardStatus shard_;
    std::vector<PathStatus> paths_;
    std::vector<ConnectionStatus> connections_;
    std::vector<RouteStatus> routes_;
};

}  // namespace ulnet::runtime
