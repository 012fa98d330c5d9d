#pragma once

#include <algorithm>
#include <csignal>
#include <optional>
#include <utility>
#include <vector>

#include "common/failure.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// Whether SIGKILL ended a rank, or the program under its wrapper script.
[[nodiscard]] inline bool was_killed(int code, int signal) {
    return signal == SIGKILL || code == exit_code::of_signal(SIGKILL);
}

/// How far the daemon's orders have come. Steps compare in the order in which they are given, so that an order that is
/// repeated on a new link can be told from a new one.
struct AttemptStep {
    enum class Kind { open_store, probe, free_port, run, standby };

    /// -1 before the first.
    int attempt = -1;
    Kind kind = Kind::open_store;
    /// Of probing.
    int stage = 0;

    auto operator<=>(const AttemptStep&) const = default;
};

/// What one node knows of the latest attempt.
struct NodeAttempt {
    AttemptStep step;
    /// The ranks must die when the lease ends.
    bool fenced = false;
    /// What the daemon has been told, to tell it again on a new link.
    std::vector<JobMessage> journal;
    /// Until when new entries of the journal are not sent, or never.
    TimePoint held_until = never;
    std::optional<Symptoms> symptoms;
    /// The best guess at the job's verdict, for when the daemon cannot be asked.
    std::optional<Verdict> likely_verdict;

    [[nodiscard]] bool exists() const { return step.attempt >= 0; }

    [[nodiscard]] bool has_finished_rank() const {
        return std::ranges::any_of(
            journal, [](const JobMessage& message) { return std::holds_alternative<RankFinished>(message); });
    }

    /// A rank has failed, and not just because a peer of it had.
    [[nodiscard]] bool has_own_failure() const {
        return std::ranges::any_of(journal, [](const JobMessage& message) {
            const auto* failure = std::get_if<RankFailed>(&message);
            return failure != nullptr && !failure->lost_peer;
        });
    }
};

}  // namespace dlaunch
