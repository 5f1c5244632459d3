#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include <ulnet/driver.hpp>

namespace ulnet::driver::shm {

/// The sinks that a queue's peers may write. A key is a row and the number of its uses, so an old
/// key opens nothing.
class GrantTable {
public:
    static constexpr std::uint32_t capacity = 4096;

    GrantTable() : rows_(capacity) {
        free_.reserve(capacity);
        for (std::uint32_t row = capacity; row-- > 0;) {
            rows_[row].key = row;
            free_.push_back(row);
        }
    }

    /// False if the table is full.
    bool add(const Lane& lane, const Memory& memory, Grant& grant) noexcept {
        if (free_.empty()) return false;
        const std::uint32_t index = free_.back();
        free_.pop_back();
        Row& row = rows_[index];
        row = {&lane, memory.data, memory.length, row.key + capacity};
        grant = {{reinterpret_cast<std::uintptr_t>(memory.data), row.key}, index + 1};
        return true;
    }

    void remove(Grant& grant) noexcept {
        vacate(grant.slot - 1);
        grant = {};
    }

    void remove_all(const Lane& lane) noexcept {
        for (std::uint32_t index = 0; index < capacity; ++index) {
            if (rows_[index].lane == &lane) vacate(index);
        }
    }

    /// Null unless this lane's peer may write all of those bytes.
    std::byte* find(const Lane& lane, Sink sink, std::uint32_t length) const noexcept {
        const Row& row = rows_[sink.key % capacity];
        const std::uint64_t offset = sink.address - reinterpret_cast<std::uintptr_t>(row.data);
        const bool granted = row.lane == &lane && row.key == sink.key && offset <= row.length &&
                             length <= row.length - offset;
        return granted ? row.data + offset : nullptr;
    }

private:
    struct Row {
        const Lane* lane = nullptr;
        std::byte* data = nullptr;
        std::uint32_t length = 0;
        std::uint32_t key = 0;
    };

    void vacate(std::uint32_t index) noexcept {
        rows_[index].lane = nullptr;
        free_.push_back(index);
    }

    std::vector<Row> rows_;
    std::vector<std::uint32_t> free_;
};

}  // namespace ulnet::driver::shm
