#pragma once

// Putting a Slurm job back in the queue, without the nodes that it has evicted.

#include <string>
#include <vector>

#include "agent/time_limit/scheduled_job.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

struct Exclusion {
    /// The job's new ExcNodeList. Empty if it is to stay as it is.
    std::string node_list;
    /// For the user: what is excluded, and why an evicted node is not.
    std::vector<std::string> notes;
};

/// Excludes the evicted hosts, as far as the job could still start. `partition_nodes` is a host list.
[[nodiscard]] Exclusion choose_exclusion(const ScheduledJob& job, const std::vector<std::string>& evicted,
                                         const std::string& partition_nodes);

/// Scheduler::requeue.
[[nodiscard]] std::string requeue_in_slurm(const ScheduledJob& job, const std::vector<std::string>& evicted,
                                           const Environment& environment);
/// Returns why it could not, or nothing. An empty `excluded_nodes` leaves the job's list alone.
[[nodiscard]] std::string requeue_in_slurm_within(Duration timeout, const std::string& excluded_nodes,
                                                  const Environment& environment);

}  // namespace dlaunch
