#pragma once

#include <sanitizer/asan_interface.h>

#include <cassert>
#include <cstdint>
#include <memory>
#include <new>

#include <ulnet/status.hpp>

#include "base/object_source.hpp"

namespace ulnet {

/// The part of a Pool that does not depend on its type.
class PoolBase {
public:
    static constexpr unsigned index_bits = 24;
    static constexpr std::uint64_t index_mask = (std::uint64_t{1} << index_bits) - 1;

    /// Handles start from `seed`, so that those of an earlier run name nothing.
    PoolBase(const char* name, std::unique_ptr<ObjectSource> source, unsigned capacity,
             std::uint64_t seed)
        : generation_{seed << index_bits},
          slots_{new Slot[capacity]},
          free_{new std::uint32_t[capacity]},
          capacity_{capacity},
          name_{name},
          source_{std::move(source)} {}

    /// Whether the next `make` will succeed.
    bool available() noexcept { return free_count_ > reserve_ || grow(); }
    bool full() const noexcept { return free_count_ == 0 && taken_ == capacity_; }
    /// A starved pool gives nothing out.
    void starve(bool starved) noexcept { reserve_ = starved ? capacity_ : 0; }
    const char* name() const noexcept { return name_; }
    PoolStatus status() const noexcept { return {name_, taken_ - free_count_, capacity_}; }

protected:
    struct Slot {
        void* object;
        std::uint64_t handle;  ///< While free, a value whose index is not the slot's.
    };

    bool grow() noexcept {
        if (reserve_ != 0 || taken_ == capacity_) return false;
        void* object = source_->take();
        if (object == nullptr) return false;
        slots_[taken_] = {object, ~std::uint64_t{taken_}};
        free_[free_count_++] = taken_++;
        return true;
    }

    std::uint32_t free_count_ = 0;
    std::uint32_t reserve_ = 0;
    std::uint64_t generation_;
    std::unique_ptr<Slot[]> slots_;
    std::unique_ptr<std::uint32_t[]> free_;
    std::uint32_t taken_ = 0;
    std::uint32_t capacity_;
    const char* name_;
    std::unique_ptr<ObjectSource> source_;
};

/// One thread's objects of one type. The last freed is the first reused, as it is still cached.
/// Each object's `handle` member names it, and nothing once it is destroyed.
template <class T>
class Pool : public PoolBase {
public:
    using PoolBase::PoolBase;
    Pool(Pool&&) noexcept = default;
    ~Pool() {
        if (!slots_) return;
        for_each([](T& object) { object.~T(); });
        for (std::uint32_t i = 0; i < taken_; ++i) {
            ASAN_UNPOISON_MEMORY_REGION(slots_[i].object, sizeof(T));
        }
    }

    /// Null if there is none left. Members without an initialiser are left as they were.
    T* make() noexcept {
        if (!available()) [[unlikely]] {
            return nullptr;
        }
        const std::uint32_t index = free_[--free_count_];
        Slot& slot = slots_[index];
        generation_ += index_mask + 1;
        const std::uint64_t handle = generation_ | index;
        slot.handle = handle;
        ASAN_UNPOISON_MEMORY_REGION(slot.object, sizeof(T));
        T* object = new (slot.object) T;
        object->handle = handle;
        return object;
    }

    void destroy(T& object) noexcept {
        const auto index = static_cast<std::uint32_t>(object.handle & index_mask);
        assert(slots_[index].handle == object.handle);
        object.~T();
        ASAN_POISON_MEMORY_REGION(&object, sizeof(T));
        slots_[index].handle = ~std::uint64_t{index};
        free_[free_count_++] = index;
    }

    /// Safe with any value, a peer's included.
    T* find(std::uint64_t handle) const noexcept {
        const std::uint64_t index = handle & index_mask;
        if (index >= taken_ || slots_[index].handle != handle) return nullptr;
        return static_cast<T*>(slots_[index].object);
    }

    /// The same, for a handle that has been shifted left by `bits`, whatever has filled them.
    T* find_shifted(std::uint64_t shifted, unsigned bits) const noexcept {
        const std::uint64_t index = shifted >> bits & index_mask;
        if (index >= taken_ || (slots_[index].handle << bits ^ shifted) >> bits != 0)
            return nullptr;
        return static_cast<T*>(slots_[index].object);
    }

    /// Objects have indices below this.
    std::uint32_t index_limit() const noexcept { return taken_; }
    /// Null if the index is free.
    T* at(std::uint32_t index) const noexcept {
        const Slot& slot = slots_[index];
        return (slot.handle & index_mask) == index ? static_cast<T*>(slot.object) : nullptr;
    }

    /// `visit` may make and destroy objects.
    template <class Visit>
    void for_each(Visit&& visit) const {
        for (std::uint32_t i = 0; i < taken_; ++i) {
            if (T* object = at(i)) visit(*object);
        }
    }
};

}  // namespace ulnet
