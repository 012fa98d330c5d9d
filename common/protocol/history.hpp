#pragma once

// What became of a job's time, as docs/history.md defines it. Times count from the start of the first attempt. Field
// order is wire format and a stored format: add at the end only.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/protocol/rank_trace.hpp"
#include "common/time.hpp"

namespace dlaunch {

/// The most that a history's attempts take on the wire, so that it fits one frame.
inline constexpr std::size_t most_history_bytes = 56U << 10U;

/// Time in which ranks could not work. No moment is in two parts.
struct LostTime {
    /// From the start of any attempt but the first until it had process groups.
    Duration starting{};
    /// What slow ranks added to the steps.
    Duration slow{};
    /// In a stall that did not pass, or in the silence before a timeout.
    Duration stalled{};
    /// From the first failure, or the order to stop, until the last rank had ended.
    Duration stopping{};
    /// From then until the next attempt, or the job's end.
    Duration waiting{};

    [[nodiscard]] Duration total() const;
    LostTime& operator+=(const LostTime& more);
};

struct LostPart {
    std::string_view name;
    Duration LostTime::* time;
};
inline constexpr std::array lost_parts{LostPart{"starting", &LostTime::starting}, LostPart{"slow", &LostTime::slow},
                                       LostPart{"stalled", &LostTime::stalled},
                                       LostPart{"stopping", &LostTime::stopping},
                                       LostPart{"waiting", &LostTime::waiting}};

struct StallCounts {
    std::int64_t missing = 0;
    std::int64_t astray = 0;
    std::int64_t network = 0;

    void add(WatchFinding::Kind kind);
    [[nodiscard]] std::int64_t total() const;
    StallCounts& operator+=(const StallCounts& more);
};

struct StallKind {
    WatchFinding::Kind kind;
    std::int64_t StallCounts::* count;
};
inline constexpr std::array stall_kinds{StallKind{WatchFinding::Kind::missing, &StallCounts::missing},
                                        StallKind{WatchFinding::Kind::astray, &StallCounts::astray},
                                        StallKind{WatchFinding::Kind::network, &StallCounts::network}};

struct StallEntry {
    WatchFinding::Kind kind = WatchFinding::Kind::missing;
    /// The first few of those that it names.
    std::vector<int> ranks;
    std::string headline;
    Duration start{};
    Duration duration{};
    bool passed = false;
};

struct StragglerEntry {
    int rank = 0;
    std::string host;
    /// On average: by how much it came last, and how long those steps took.
    Duration delay{};
    Duration step{};
    std::int64_t steps = 0;
    Duration start{};
    Duration duration{};
    bool recovered = false;
};

struct AttemptEntry {
    int number = 0;
    Duration start{};
    Duration duration{};
    int nodes = 0;
    int world_size = 0;
    /// Empty while it runs.
    std::optional<int> exit_code;
    std::string reason;
    /// Of its cause. A lost node has a host and no rank.
    std::optional<int> rank;
    std::string host;
    std::string exception;
    /// `waiting` follows its `duration`, and the other parts lie within that.
    LostTime lost;
    std::vector<StallEntry> stalls;
    std::vector<StragglerEntry> stragglers;
};

/// These count every attempt, also those that are no longer listed.
struct HistoryTotals {
    Duration duration{};
    LostTime lost;
    /// In stalls that passed, which are not lost.
    Duration paused{};
    std::int64_t attempts = 0;
    StallCounts stalls;
    std::int64_t stragglers = 0;

    /// From 0 to 1. It is 0 before the first attempt.
    [[nodiscard]] double goodput() const;
    HistoryTotals& operator+=(const HistoryTotals& more);
};

/// How many of each are in a history's totals, and not listed.
struct Unlisted {
    std::int64_t attempts = 0;
    std::int64_t stalls = 0;
    std::int64_t stragglers = 0;
};

struct JobHistory {
    /// By the daemon's wall clock; 0 before the first attempt.
    std::int64_t started_ms = 0;
    HistoryTotals totals;
    /// The latest, in order.
    std::vector<AttemptEntry> attempts;
    /// If not, no daemon has told it: only attempts' numbers, sizes and ends mean anything.
    bool is_timed = true;

    /// Drops the earliest attempts until the rest take at most this much on the wire. Returns what they take.
    std::size_t cut_to(std::size_t most_bytes);
    [[nodiscard]] Unlisted unlisted() const;
};

struct Verdict;

/// Fills in the attempt's exit code, reason and cause, each cut short.
void set_outcome(AttemptEntry& attempt, const Verdict& verdict);

[[nodiscard]] std::size_t wire_bytes(const AttemptEntry& attempt);

}  // namespace dlaunch
