#pragma once

#include <atomic>

namespace ulnet::driver::rdmacm {

/// Hands objects that have a `next` pointer to one other thread. Unlike a ring it cannot be full,
/// so letting go of a resource never has to wait for room.
template <class T>
class Mailbox {
public:
    void post(T& item) noexcept {
        item.next = newest_.load(std::memory_order_relaxed);
        while (!newest_.compare_exchange_weak(item.next, &item, std::memory_order_release,
                                              std::memory_order_relaxed)) {
        }
    }

    bool empty() const noexcept { return newest_.load(std::memory_order_relaxed) == nullptr; }

    /// Visits everything posted so far, oldest first. `visit` may post its item anywhere.
    template <class Visit>
    void collect(Visit&& visit) {
        T* oldest = nullptr;
        for (T* item = newest_.exchange(nullptr, std::memory_order_acquire); item != nullptr;) {
            T* older = item->next;
            item->next = oldest;
            oldest = item;
            item = older;
        }
        while (oldest != nullptr) {
            T* newer = oldest->next;
            visit(*oldest);
            oldest = newer;
        }
    }

private:
    std::atomic<T*> newest_{nullptr};
};

}  // namespace ulnet::driver::rdmacm
