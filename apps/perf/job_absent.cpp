#include "perf/job.hpp"

namespace ulnet::perf {

Result<std::unique_ptr<Job>> Job::join() {
    return fail(Errc::unsupported,
                "this build has no PMIx: install libpmix-dev, and configure with -Dpmix=enabled");
}

}  // namespace ulnet::perf
