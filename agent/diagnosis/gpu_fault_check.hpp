#pragma once

#include <string>

#include "agent/evidence/gpu_evidence.hpp"
#include "agent/plan/survey.hpp"
#include "common/os/blocking_call.hpp"

namespace dlaunch {

[[nodiscard]] GpuNames gpus_of_ranks(const Survey& survey);

/// Looks for a GPU that has failed for good, while the ranks of a failed attempt end. Their errors seldom tell: a GPU
/// that falls off the bus gives "unspecified launch failure", or a hang. There is one of these for each attempt.
class GpuFaultCheck {
public:
    GpuFaultCheck(EventLoop& loop, const Survey& survey) : survey_{survey}, call_{loop} {}

    /// Only the first call counts.
    void start();
    /// NVML's timeout bounds that.
    [[nodiscard]] bool is_under_way() const { return call_.pending(); }
    /// For a check that is under way. `done` may destroy this object.
    void when_done(Callback done) { done_ = std::move(done); }

    /// Empty if none was found.
    [[nodiscard]] const std::string& fault() const { return fault_; }

private:
    const Survey& survey_;
    TimePoint attempt_began_ = Clock::now();
    bool started_ = false;
    BlockingCall call_;
    Callback done_;
    std::string fault_;
};

}  // namespace dlaunch
