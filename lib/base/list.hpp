#pragma once

/// \file
/// Intrusive lists: joining and leaving allocate nothing and take constant time.

#include <boost/intrusive/list.hpp>

namespace ulnet {

/// A base class that lets an object be on one list of the given tag. It leaves when destroyed.
template <class Tag = void>
using Hook =
    boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                     boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// `size()` walks the list.
template <class T, class Tag = void>
class List : public boost::intrusive::list<T, boost::intrusive::base_hook<Hook<Tag>>,
                                           boost::intrusive::constant_time_size<false>> {
public:
    /// One comparison, where Boost's has two. A pass makes dozens.
    bool empty() const noexcept { return this->begin() == this->end(); }
};

template <class Tag = void>
void leave(Hook<Tag>& hook) noexcept {
    hook.unlink();
}

template <class Tag = void>
bool listed(const Hook<Tag>& hook) noexcept {
    return hook.is_linked();
}

/// Removes and returns the first element, or null.
template <class Items>
auto* take_first(Items& list) noexcept {
    auto* first = list.empty() ? nullptr : &list.front();
    if (first != nullptr) list.pop_front();
    return first;
}

/// Visits every element. `visit` may remove the one that it is given, and no other.
template <class Items, class Visit>
void for_each_removable(Items& list, Visit&& visit) {
    for (auto next = list.begin(); next != list.end();) visit(*next++);
}

}  // namespace ulnet
