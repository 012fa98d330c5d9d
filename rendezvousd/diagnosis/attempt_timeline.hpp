#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/job_messages.hpp"
#include "rendezvousd/diagnosis/collective_watch.hpp"

namespace dlaunch {

/// A time in which some rank was slow, and how much of it that cost.
struct SlowSpan {
    Duration from{};
    Duration to{};
    Duration lost{};
};

/// What a timeline holds, with times that count from its attempt's start. Field order is the format on disk.
struct TimelineRecord {
    /// When process groups were first seen.
    std::optional<Duration> ready;
    /// The start of the silence that a timeout ended.
    std::optional<Duration> silent;
    /// The first failure, or the order to stop.
    std::optional<Duration> stopped;
    std::string lost_host;
    /// The latest.
    std::vector<StallEntry> stalls;
    StallCounts stall_counts;
    /// In the passed stalls that are no longer listed.
    Duration paused{};
    /// The first to be found.
    std::vector<StragglerEntry> stragglers;
    std::int64_t straggler_count = 0;
    /// In order. They overlap neither each other nor a stall.
    std::vector<SlowSpan> slow;
};

/// Notes what happens in one attempt, and shares out its time:
///
///     | starting | working, with slow spans and stalls that pass | stalled | stopping |
///
/// Its size has a limit, however long the attempt runs.
class AttemptTimeline {
public:
    /// How an attempt's time before its process groups is counted.
    enum class Start {
        /// Any run would have spent it.
        first,
        /// It is lost if they turn up.
        restart,
        /// An earlier attempt had them, so it is lost until they do.
        restart_with_groups,
    };

    struct Summary {
        AttemptEntry entry;
        HistoryTotals totals;
    };

    AttemptTimeline() = default;
    explicit AttemptTimeline(TimePoint start) : start_{start} {}
    /// After a restart of the daemon. A stall is taken to have passed unless it is found again.
    AttemptTimeline(TimelineRecord saved, TimePoint start);

    // These return whether there is news that is worth saving.
    bool groups_seen(TimePoint time);
    /// Takes the latest stall, after each look. One that it replaces has passed.
    bool note_stall(const Stall& stall, TimePoint now);
    /// Takes all of the attempt's slow ranks, after each look at them.
    bool note_pace(const std::map<int, SlowRank>& ranks, TimePoint now);

    void rank_failed(const RankFailed& failure, TimePoint now);
    void node_lost(const std::string& host, Duration silence, TimePoint now);
    /// A timeout has ended a silence that began then.
    void silent_since(TimePoint time);
    void stopped(TimePoint time);

    /// Completes an entry that has its number, size, start and duration. `outcome` is empty while the attempt runs.
    [[nodiscard]] Summary summarize(AttemptEntry entry, Start start, const std::optional<Verdict>& outcome) const;

    [[nodiscard]] bool is_stalled() const { return !record_.stalls.empty() && !record_.stalls.back().passed; }
    [[nodiscard]] const TimelineRecord& record() const { return record_; }

private:
    [[nodiscard]] Duration offset(TimePoint time) const;
    [[nodiscard]] Duration end_of_stalls() const;
    void begin_stall(const Stall& stall);
    void add_stall(const WatchFinding& finding, Duration start);
    bool note_straggler(const SlowRank& slow, TimePoint now);
    /// Charges the time since `paced_` to the slowest rank.
    void count_slow_until(Duration time);
    void forget_slow_after(Duration time);
    [[nodiscard]] Duration slow_between(Duration from, Duration to) const;

    TimePoint start_;
    TimelineRecord record_;
    /// As the watch gave it for the latest stall.
    std::optional<TimePoint> stall_began_;
    /// The latest stall had not passed when the daemon ended.
    bool stall_may_go_on_ = false;
    /// The part of a step that the slowest rank adds now, and up to when that has been counted.
    double slow_share_ = 0;
    Duration paced_{};
};

}  // namespace dlaunch
