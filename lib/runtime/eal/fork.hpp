#pragma once

/// \file
/// A forked child shares EAL's heap and every descriptor with its parent, and has none of its
/// threads. So it may use no node, start none, and tear nothing down.

#include <functional>
#include <list>

#include <ulnet/error.hpp>

namespace ulnet::runtime {

/// Makes `in_forked_child` true in children forked from now on.
void watch_forks();
bool in_forked_child() noexcept;
tl::unexpected<Error> fail_forked();

/// Runs an action in each child that is forked while this exists.
class OnFork {
public:
    explicit OnFork(std::function<void()> action);
    OnFork(const OnFork&) = delete;
    OnFork& operator=(const OnFork&) = delete;
    ~OnFork();

private:
    std::list<std::function<void()>>::iterator entry_;
};

}  // namespace ulnet::runtime
