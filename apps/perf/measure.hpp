#pragma once

#include <functional>

#include "perf/endpoints.hpp"

namespace ulnet::perf {

struct Supervision {
    bool show_progress = true;
    /// Called a few times a second. An error ends the run early, and is returned.
    std::function<Result<>()> check;
};

/// Runs one point, from each of its endpoints. A signal cuts it short. Traffic that fails is a
/// measurement too: an error here means that it could not run.
Result<Measurement> measure(Endpoints& endpoints, const Point& point,
                            const Supervision& supervision = {});

}  // namespace ulnet::perf
