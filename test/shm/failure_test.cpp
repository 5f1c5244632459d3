// The shm driver against peers that are real processes, and that die, pause or lack memory.

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <random>

#include "base/file_descriptor.hpp"
#include "conformance/rig.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace ulnet::conformance {
namespace {

using test::contains;

std::size_t shared_mappings() {
    const std::string maps = test::file_text("/proc/self/maps");
    std::size_t count = 0;
    for (auto at = maps.find("memfd:ulnet"); at != std::string::npos;
         at = maps.find("memfd:ulnet", at + 1)) {
        ++count;
    }
    return count;
}

/// From now on, this process's shared memory behaves as on a machine that has none left.
void run_out_of_shared_memory() {
    sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSPC),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const sock_fprog filter{std::size(program), program};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0) {
        throw std::runtime_error{"cannot filter system calls"};
    }
}

/// `a` is under test, and `b` is a healthy peer on the same queue. The other peer is a child
/// process, in which `b` is that peer's own side.
class ShmFailure : public Rig {
protected:
    static InterfaceSettings interface(unsigned address) {
        static const std::string domain = "failure" + std::to_string(getpid());
        return must(parse_interface(std::to_string(address) + "@shm,domain=" + domain));
    }

    void SetUp() override {
        options().a = interface(1);
        options().b = interface(2);
        Rig::SetUp();
        const Link link = connect();
        healthy_a_ = &link.a;
        healthy_b_ = &link.b;
        mappings_ = shared_mappings();
    }

    void TearDown() override {
        if (child_ > 0) {
            kill_peer();
            reap();
        }
        for (End& end : a->ends) {
            if (&end != healthy_a_) close(end);
        }
        expect_healthy_traffic();
        EXPECT_EQ(shared_mappings(), mappings_) << "a dead peer's memory is still mapped";
        Rig::TearDown();
    }

    void expect_healthy_traffic() {
        stream(*healthy_a_, *healthy_b_, 40, [](unsigned i) { return pattern(100, i); });
    }

    /// Runs `script` in a child, and returns once that has called `pause_here` or has ended.
    void start_peer(const std::function<void()>& script) {
        std::fflush(nullptr);
        child_ = fork();
        ASSERT_GE(child_, 0);
        if (child_ > 0) return await_peer();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        a.reset();
        b.reset();
        try {
            script();
        } catch (const std::exception& error) {
            ADD_FAILURE() << error.what();
        }
        std::fflush(nullptr);
        _exit(HasFailure() ? 1 : 0);
    }

    void listen() { b = std::make_unique<Side>(peer); }
    static void pause_here() { raise(SIGSTOP); }

    /// In the child: listens, pauses, and accepts the dial that follows.
    End& serve() {
        listen();
        pause_here();
        End& end = await_request(*b);
        create(*b, end);
        end.channel->accept({});
        await(end, Event::established);
        return end;
    }

    void await_peer() {
        siginfo_t state{};
        step_until(
            [&] {
                waitid(P_PID, child_, &state, WEXITED | WSTOPPED | WNOHANG | WNOWAIT);
                return state.si_pid != 0;
            },
            "the peer to pause or end");
        EXPECT_TRUE(state.si_code == CLD_STOPPED || state.si_status == 0) << "the peer failed";
    }
    void resume_peer() const { kill(child_, SIGCONT); }
    /// Until `reap`, its process id still looks alive.
    void kill_peer() const { kill(child_, SIGKILL); }
    void reap() { waitpid(std::exchange(child_, 0), nullptr, 0); }

    End& call_peer() {
        End& end = resolve(*a, peer, *peer.address);
        await(end, Event::resolved);
        create(*a, end);
        end.channel->connect({});
        return end;
    }

    End& connect_to_peer() {
        End& end = call_peer();
        resume_peer();
        await(end, Event::established);
        return end;
    }

    void expect_hang_up(End& end) {
        EXPECT_EQ(await(end, Event::failed).error, Errc::disconnected);
    }

    /// Starts a peer under the usual name, and has it echo a frame.
    void expect_a_new_peer_to_work() {
        start_peer([&] {
            End& end = serve();
            send(end, receive(end));
            pause_here();
        });
        End& end = connect_to_peer();
        send(end, pattern(64, 9));
        EXPECT_EQ(receive(end), pattern(64, 9));
    }

    const InterfaceSettings peer = interface(3);

private:
    End *healthy_a_ = nullptr, *healthy_b_ = nullptr;
    std::size_t mappings_ = 0;
    pid_t child_ = 0;
};

TEST_F(ShmFailure, Case29_AFrameThatAKilledPeerHalfWroteIsNeverRead) {
    start_peer([&] {
        End& end = serve();
        send(end, pattern(1000, 1));
        std::byte* frame = nullptr;
        ASSERT_EQ(end.lane->open_frame(frame), Posted::ok);
        std::memset(frame, 0xff, driver::frame_size / 2);
        pause_here();
    });
    End& end = connect_to_peer();
    await_peer();
    kill_peer();
    expect_hang_up(end);
    EXPECT_EQ(receive(end), pattern(1000, 1));
    drain(end);
    EXPECT_TRUE(end.received.empty());
}

TEST_F(ShmFailure, Case29_APeerKilledAtAnyMomentOfAStreamLeavesOnlyWholeFrames) {
    const auto frame = [](unsigned i) { return pattern(1 + i * 997 % driver::frame_size, i); };
    std::mt19937 random{29};
    for (int round = 0; round < 20; ++round) {
        start_peer([&] {
            End& end = serve();
            for (unsigned i = 0;; ++i) send(end, frame(i));
        });
        End& end = connect_to_peer();
        unsigned count = 0;
        for (const unsigned last = random() % 100; count < last; ++count) {
            ASSERT_EQ(receive(end), frame(count));
        }
        kill_peer();
        expect_hang_up(end);
        drain(end);
        for (const Completion& rest : end.received) {
            ASSERT_EQ(copy_of(rest.data, rest.length), frame(count++));
        }
        close(end);
        reap();
    }
}

TEST_F(ShmFailure, Case29_AListenerKilledAtEachStepOfTheHandshakeEndsTheDial) {
    for (int steps = 0; steps <= 3; ++steps) {
        SCOPED_TRACE(steps);
        start_peer([&] {
            listen();
            pause_here();
            End* end = steps >= 1 ? &await_request(*b) : nullptr;
            if (steps >= 2) create(*b, *end);
            if (steps >= 3) end->channel->accept({});
            pause_here();
        });
        End& end = call_peer();
        resume_peer();
        await_peer();
        kill_peer();
        expect_hang_up(end);
        close(end);
        reap();
    }
}

TEST_F(ShmFailure, Case29_ADiallerKilledAtEachStepOfTheHandshakeLeavesNothingBehind) {
    const std::size_t descriptors = open_descriptors();
    // It dies before its request; then after the request is heard, given a lane and accepted.
    for (int steps = 0; steps <= 3; ++steps) {
        SCOPED_TRACE(steps);
        start_peer([&] {
            listen();
            End& end = resolve(*b, options().a, 1);
            await(end, Event::resolved);
            create(*b, end);
            if (steps >= 1) end.channel->connect({});
            pause_here();
        });
        End* end = steps >= 1 ? &await_request(*a) : nullptr;
        if (steps >= 2) create(*a, *end);
        if (steps >= 3) end->channel->accept({});
        kill_peer();
        reap();
        step_a_while();
        if (end != nullptr) {
            expect_hang_up(*end);
            close(*end);
        }
        EXPECT_TRUE(a->requests.empty());
        EXPECT_EQ(open_descriptors(), descriptors);
    }
}

TEST_F(ShmFailure, Case29_APausedPeerIsNotTakenForDeadAndCarriesOnLater) {
    start_peer([&] {
        End& end = serve();
        pause_here();
        for (;;) receive(end);
    });
    End& end = connect_to_peer();
    await_peer();
    while (try_send(end, pattern(driver::frame_size, 1)) == Posted::ok) step();
    expect_healthy_traffic();
    step_a_while();
    EXPECT_FALSE(end.broken());
    EXPECT_EQ(end.sent, 0U);
    resume_peer();
    await_sent(end);
}

TEST_F(ShmFailure, Case29_ALaneToAPausedPeerClosesAtItsDeadlineAndItsLoansAreVoid) {
    start_peer([&] {
        End& end = serve();
        borrow(end, 5000);
        EXPECT_TRUE(end.lane->lender_alive());
        pause_here();
        EXPECT_FALSE(end.lane->lender_alive());
        expect_hang_up(end);
    });
    End& end = connect_to_peer();
    lend(end, a->memory(pattern(5000, 1)));
    await_peer();
    // What a deadline does.
    drain(end);
    EXPECT_EQ(end.sent, 0U);
    resume_peer();
    await_peer();
}

TEST_F(ShmFailure, Case29_DeathIsNoticedAndTheNameIsFreeThoughThePeersChildLivesOn) {
    int pipe_ends[2];
    ASSERT_EQ(pipe(pipe_ends), 0);
    const FileDescriptor waited_on{pipe_ends[0]};
    FileDescriptor held{pipe_ends[1]};
    start_peer([&] {
        held = {};
        serve();
        // As a pool of workers does, it forks without exec. That child lasts as long as the test.
        if (fork() != 0) pause();
        kill(getppid(), SIGSTOP);
        char byte = 0;
        EXPECT_EQ(read(waited_on.get(), &byte, 1), 0);
    });
    End& end = connect_to_peer();
    await_peer();
    kill_peer();
    expect_hang_up(end);
    reap();
    expect_a_new_peer_to_work();
}

TEST_F(ShmFailure, Case30_ANameIsFreeAtOnceAfterAHardKill) {
    for (int life = 0; life < 3; ++life) {
        expect_a_new_peer_to_work();
        kill_peer();
        reap();
        EXPECT_EQ(await(resolve(*a, peer, *peer.address), Event::failed).error, Errc::no_listener);
    }
}

TEST_F(ShmFailure, Case30_ASecondNodeUnderALiveNameIsRefusedAndDisturbsNothing) {
    start_peer([&] {
        End& end = serve();
        send(end, pattern(8, 1));
        pause_here();
    });
    const auto second = driver::open_device({peer, shards, a->heap.get()});
    ASSERT_FALSE(second);
    EXPECT_EQ(second.error().code, Errc::address_in_use);
    EXPECT_TRUE(contains(second.error().message, "3@shm is in use"));
    EXPECT_EQ(receive(connect_to_peer()), pattern(8, 1));
}

TEST_F(ShmFailure, Case30_TooLittleSharedMemoryAtTheStartIsAnError) {
    start_peer([&] {
        const auto heap = must(driver::SharedHeap::create(mebibyte));
        run_out_of_shared_memory();
        const Error error = driver::open_device({peer, shards, heap.get()}).error();
        EXPECT_EQ(error.code, Errc::out_of_memory);
        EXPECT_TRUE(contains(error.message, "free some memory"));
        EXPECT_EQ(heap->reserve(1).error().code, Errc::out_of_memory);

        const rlimit small{64 * mebibyte, 64 * mebibyte};
        ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
        EXPECT_TRUE(
            contains(driver::SharedHeap::create(65 * mebibyte).error().message, "ulimit -f"));
    });
    reap();
    expect_a_new_peer_to_work();
}

TEST_F(ShmFailure, Case30_RunningOutLaterFailsOnlyWhatNeedsMore) {
    start_peer([&] {
        End& end = serve();
        run_out_of_shared_memory();
        End& second = await_request(*b);
        EXPECT_EQ(second.channel->create(0, depth).error().code, Errc::out_of_memory);
        second.channel->reject({});
        // Its ring was reserved whole, so every page of it can be used.
        for (unsigned i = 0; i < 4 * depth; ++i) send(end, pattern(driver::frame_size, i));
        await_sent(end);
        // Memory outside the heap needs bounce buffers.
        lend(end, b->memory(pattern(5000, 1), Place::malloc));
        step_until([&] { return end.broken(); }, "the lane to fail");
        EXPECT_EQ(end.failure, Errc::out_of_memory);
    });
    End& end = connect_to_peer();
    await(call_peer(), Event::rejected);
    for (unsigned i = 0; i < 4 * depth; ++i)
        EXPECT_EQ(receive(end), pattern(driver::frame_size, i));
    await_peer();
}

}  // namespace
}  // namespace ulnet::conformance

int main(int argc, char** argv) {
    testing::InitGoogleTest(&argc, argv);
    return RUN_ALL_TESTS();
}
