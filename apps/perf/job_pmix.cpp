#include <fmt/core.h>
#include <pmix.h>

#include <atomic>
#include <cstdlib>

#include "common/doorbell.hpp"
#include "perf/job.hpp"

namespace ulnet::perf {
namespace {

struct ReleaseValue {
    void operator()(pmix_value_t* value) const noexcept { PMIX_VALUE_RELEASE(value); }
};
using Value = std::unique_ptr<pmix_value_t, ReleaseValue>;

Result<> check(pmix_status_t status, const char* doing) {
    if (status == PMIX_SUCCESS) return {};
    return fail(Errc::system_error,
                fmt::format("PMIx cannot {}: {}", doing, PMIx_Error_string(status)));
}

pmix_info_t directive(const char* key) {
    pmix_info_t info{};
    const bool yes = true;
    PMIx_Info_load(&info, key, &yes, PMIX_BOOL);
    return info;
}

/// PMIx's thread reports here, perhaps after the Job has given up and gone.
struct Fence {
    app::Doorbell ended;
    std::atomic<pmix_status_t> status{PMIX_SUCCESS};

    static void on_end(pmix_status_t status, void* self) {
        static_cast<Fence*>(self)->status = status;
        static_cast<Fence*>(self)->ended.ring();
    }
} fence;

class PmixJob final : public Job {
public:
    explicit PmixJob(const pmix_proc_t& self) : self_{self} {
        name = self.nspace;
        rank = self.rank;
        if (const Value value = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)) size = value->data.uint32;
        if (const Value value = get(PMIX_RANK_WILDCARD, PMIX_LOCAL_SIZE)) {
            local_size = value->data.uint32;
        }
        if (const Value value = get(rank, PMIX_LOCAL_RANK)) local_rank = value->data.uint16;
    }

    ~PmixJob() override {
        if (!aborted_) PMIx_Finalize(nullptr, 0);
    }

    Result<> publish(const std::string& key, const std::string& text) override {
        pmix_value_t value{.type = PMIX_BYTE_OBJECT};
        value.data.bo = {.bytes = const_cast<char*>(text.data()), .size = text.size()};
        return check(PMIx_Put(PMIX_GLOBAL, key.c_str(), &value), "store a value")
            .and_then([] { return check(PMIx_Commit(), "share a value"); })
            .and_then([this] {
                const pmix_status_t status =
                    PMIx_Fence_nb(nullptr, 0, &collect_, 1, Fence::on_end, &fence);
                if (status != PMIX_OPERATION_SUCCEEDED) return check(status, "begin a barrier");
                Fence::on_end(PMIX_SUCCESS, &fence);
                return Result<>{};
            });
    }

    Result<bool> await(std::chrono::nanoseconds limit) override {
        if (!fence.ended.wait(limit)) return false;
        return check(fence.status, "bring the ranks together").map([] { return true; });
    }

    std::optional<std::string> fetch(unsigned from, const std::string& key) override {
        const pmix_info_t immediate = directive(PMIX_IMMEDIATE);
        const Value value = get(from, key.c_str(), &immediate);
        if (!value || value->type != PMIX_BYTE_OBJECT) return std::nullopt;
        return std::string{value->data.bo.bytes, value->data.bo.size};
    }

    void abort(int status, const std::string& reason) override {
        aborted_ = true;
        PMIx_Abort(status, reason.c_str(), nullptr, 0);
    }

private:
    Value get(pmix_rank_t from, const char* key, const pmix_info_t* info = nullptr) const {
        pmix_proc_t owner = self_;
        owner.rank = from;
        pmix_value_t* value = nullptr;
        const pmix_status_t status = PMIx_Get(&owner, key, info, info != nullptr ? 1 : 0, &value);
        return Value{status == PMIX_SUCCESS ? value : nullptr};
    }

    pmix_proc_t self_;
    const pmix_info_t collect_ = directive(PMIX_COLLECT_DATA);
    bool aborted_ = false;
};

}  // namespace

Result<std::unique_ptr<Job>> Job::join() {
    // Without a launcher, PMIx would make this process a job of its own.
    if (std::getenv("PMIX_RANK") == nullptr) {
        return fail(Errc::invalid_argument,
                    "this command needs several ranks: start it with mpirun, or srun --mpi=pmix");
    }
    pmix_proc_t self{};
    if (auto joined = check(PMIx_Init(&self, nullptr, 0), "reach the launcher"); !joined) {
        return fail(joined.error());
    }
    return std::make_unique<PmixJob>(self);
}

}  // namespace ulnet::perf
