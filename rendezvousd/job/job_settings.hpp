#pragma once

#include <string>

#include "common/protocol/job_messages.hpp"
#include "rendezvousd/job/job_size.hpp"

namespace dlaunch {

/// The options that hold for a whole job. Every agent asks for some, and the first node's are taken.
struct JobSettings {
    /// How many agents the job has at most, not counting spares.
    int members = 1;
    /// Each agent is a single task of srun or mpirun, not a whole node.
    bool of_tasks = false;
    int max_restarts = 0;
    bool hosted_store = true;
    Duration heartbeat_timeout{};
    Duration join_timeout{};
    Duration stall_warning{};
    Duration hang_timeout{};
    Recovery recovery;
    std::string program;

    [[nodiscard]] JobSize size() const;
    /// Whether the least size, the multiple and the spares are possible in a job of this size and kind.
    [[nodiscard]] bool recovery_fits() const;
    /// Whether every number is within bounds.
    [[nodiscard]] bool valid() const;
};

/// The part of a Join that is about the whole job.
[[nodiscard]] JobSettings settings_of(const Join& join);

}  // namespace dlaunch
