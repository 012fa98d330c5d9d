#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// A rank that has kept coming last in one attempt.
struct SlowRank {
    int rank = 0;
    std::string host;
    int pid = 0;
    /// On average: by how much it came last, and how long those steps took.
    Duration delay{};
    Duration step{};
    /// How many such steps have been seen. Those between two looks may not have been.
    std::int64_t steps = 0;
    TimePoint since;
    /// When it was first seen to keep pace again. Empty while it does not.
    std::optional<TimePoint> until;
    /// The rank that dlaunch started, and lines on what its node showed when it was named.
    int launched_rank = 0;
    std::string evidence;

    [[nodiscard]] WatchFinding finding() const;
};

/// Finds the ranks that keep coming last, from the Arrivals of one look after another.
class StragglerTracker {
public:
    /// `status` has every rank, in order, and its ages count back from `now`.
    void review(const RankStatus& status, TimePoint now);
    /// Keeps what `status` shows of that slow rank and its node.
    void note_evidence(int rank, const RankStatus& status);

    /// By rank. They stay when they have recovered.
    [[nodiscard]] const std::map<int, SlowRank>& slow_ranks() const { return slow_; }

private:
    /// The steps in a row in which a member has come last.
    struct Streak {
        std::int64_t steps = 0;
        Duration delay{};
        Duration length{};
    };
    /// What is known of one group and backend.
    struct Sequence {
        /// The end of the last step that was judged.
        std::int64_t judged = -1;
        /// By rank.
        std::map<int, Streak> streaks;
        /// The same, for those that have been named.
        std::map<int, std::int64_t> steps_since_late;
        /// By rank: the percentage of the latest steps that it spent waiting for other members.
        std::map<int, std::int64_t> waited;
    };
    struct Members;

    static void judge(const Members& members, Sequence& sequence);
    /// Whether the rank is late only because it waits for others elsewhere.
    [[nodiscard]] bool is_excused(const RankTrace& trace, const Streak& streak, const Members& members,
                                  const Sequence& own) const;
    void name_slow_ranks(const Members& members, Sequence& sequence, const RankStatus& status, TimePoint now);
    void note_recoveries(TimePoint now);

    std::map<std::pair<std::string, std::string>, Sequence> sequences_;
    std::map<int, SlowRank> slow_;
    int looks_ = 0;
};

}  // namespace dlaunch
