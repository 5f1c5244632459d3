#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include <ulnet/export.hpp>

namespace ulnet {

/// Memory that can be used in transfers of any size, on every interface, present or future.
/// It grants peers nothing by itself. Keep it until the last event of whatever uses it, and do
/// not destroy it on a shard's thread.
class Region {
public:
    Region() = default;
    Region(std::span<std::byte> bytes, std::shared_ptr<void> lease) noexcept
        : bytes_{bytes}, lease_{std::move(lease)} {}
    Region(Region&&) noexcept = default;
    Region& operator=(Region&&) noexcept = default;

    std::span<std::byte> bytes() const noexcept { return bytes_; }
    std::byte* data() const noexcept { return bytes_.data(); }
    std::size_t size() const noexcept { return bytes_.size(); }

private:
    std::span<std::byte> bytes_;
    std::shared_ptr<void> lease_;
};

/// A Region whose memory is ulnet's, and is freed with it. On shm it moves with one copy where
/// other memory needs two.
using Buffer = Region;

}  // namespace ulnet
