#pragma once

// The details of a failure, from which a report is written. Field order is wire format: add at the end only.

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/rank_trace.hpp"

namespace dlaunch {

/// What a failed rank left behind. It is the rank's own text, so whoever shows it must make it printable.
struct RankEvidence {
    /// As CUDA_VISIBLE_DEVICES would list them.
    std::string gpus;
    /// "ValueError: boom", if it died of a Python exception.
    std::string exception;
    /// Its traceback, or else the end of its standard error.
    std::string excerpt;
    /// What the cgroup's counters say, if that bears on this death.
    std::string memory;
    bool out_of_memory = false;
    /// Its log folder, if it has one.
    std::string logs;
};

struct Culprit {
    int rank = 0;
    std::string host;
    int node_rank = 0;
    int pid = 0;
    int exit_code = 0;
    int signal = 0;
    RankEvidence evidence;
    /// It did not fail, but kept the others waiting. It then has no exit code, signal or excerpt.
    bool held_others_up = false;
    /// Where it was then, the innermost frame first.
    std::string stack;
};

/// Other ranks that failed in one way.
struct RankGroup {
    /// As in "0-8,10-15".
    std::string ranks;
    int count = 0;
    std::string how;
    bool like_culprit = false;
};

struct FailureEvidence {
    std::optional<Culprit> culprit;
    std::vector<RankGroup> failed;
    /// Ranks that died because a peer had vanished, or did not come.
    int lost_peer = 0;
    /// Ranks that dlaunch ended.
    int stopped = 0;
    /// After a hang or a timeout: the ranks' stacks, grouped; cut to fit a report, and whole.
    std::string stacks;
    std::string whole_stacks;
    /// Where every failure is that of a lost peer: a rank that had exited 0 before.
    std::optional<int> left_early;
    /// After a hang or a timeout: what the ranks' collectives showed.
    std::optional<WatchFinding> finding;
    /// Where the culprit held others up: the first of those to fail for it.
    std::optional<Culprit> first_victim;
};

}  // namespace dlaunch
