#pragma once

#include <map>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// Turns what one node's ranks have done, and when, into Symptoms. It has no clock and reads no files.
class SymptomTracker {
public:
    struct Sample {
        TimePoint last_output;
        /// The time stamp of each running rank's heartbeat file, where it has one. Only changes count, so the
        /// disk's clock does not.
        std::map<int, std::int64_t> heartbeats;
        /// For the first node.
        TimePoint oldest_store_wait = never;
        bool store_unmet = false;
        /// The scheduler has suspended the ranks, while the agent runs on.
        bool suspended = false;
    };

    SymptomTracker(int attempt, Duration stall_warning, Duration hang_timeout, TimePoint now);

    [[nodiscard]] Symptoms review(const Sample& sample, TimePoint now);
    /// When a symptom could next appear. New output can end one sooner.
    [[nodiscard]] TimePoint next_review() const { return next_review_; }

private:
    struct Beat {
        std::int64_t stamp = 0;
        TimePoint seen;
    };

    /// Whether `limit` has passed since then; if not, the next review is due when it will have.
    bool has_passed(Duration limit, TimePoint since, TimePoint now);

    int attempt_;
    Duration stall_warning_;
    Duration hang_timeout_;
    /// No wait is counted from before this.
    TimePoint awake_since_;
    TimePoint next_review_ = never;
    std::map<int, Beat> beats_;
};

}  // namespace dlaunch
