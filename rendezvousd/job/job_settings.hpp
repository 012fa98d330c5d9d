#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The numbers of agents with which a job can run.
struct JobSize {
    int least = 1;
    int most = 1;
    int multiple = 1;

    /// How many of `available` agents get ranks; 0 if they are too few.
    [[nodiscard]] int usable(int available) const;
};

/// The members of the next round, in order; none if there are too few. `places` are the last round's, empty where
/// a member has gone. Spares fill those first, and so survivors keep their node ranks where that is possible.
[[nodiscard]] std::vector<int> choose_round_members(const std::vector<std::optional<int>>& places,
                                                    const std::vector<int>& spares, const JobSize& size);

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
    std::string store_key_id;

    [[nodiscard]] JobSize size() const;
    /// Whether the least size, the multiple and the spares are possible in a job of this size and kind.
    [[nodiscard]] bool recovery_fits() const;
    /// Whether every number is within bounds.
    [[nodiscard]] bool valid() const;
};

/// The part of a Join that is about the whole job.
[[nodiscard]] JobSettings settings_of(const Join& join);

}  // namespace dlaunch
