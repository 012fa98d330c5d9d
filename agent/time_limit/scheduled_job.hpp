#pragma once

#include <optional>
#include <string>

#include "common/time.hpp"

namespace dlaunch {

/// What a scheduler says, at one moment, of the job that dlaunch runs in.
struct ScheduledJob {
    /// Why the scheduler could not be asked. The rest is then unknown.
    std::string error;
    /// Nothing for a job without a time limit.
    std::optional<Duration> time_left;
    /// False once it has been cancelled or requeued, or has reached its limit.
    bool running = true;
    /// It has been told to make way for another, and runs out its grace period.
    bool preempted = false;
    /// How often it has been put back in the queue, by anyone.
    int requeues = 0;
    /// Why it cannot be put back in the queue, and what to do about it. Empty if it can.
    std::string no_requeue;
    /// Only Slurm tells these. The last three are host lists: what it has, what it asked for, and what it must not get.
    std::string partition;
    std::string nodes;
    std::string required_nodes;
    std::string excluded_nodes;
};

}  // namespace dlaunch
