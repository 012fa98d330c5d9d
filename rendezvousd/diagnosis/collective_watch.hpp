#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rendezvousd/diagnosis/holdup.hpp"
#include "rendezvousd/diagnosis/straggler_tracker.hpp"

namespace dlaunch {

/// A time in which collectives stood still for --stall-warning or longer.
struct Stall {
    WatchFinding finding;
    TimePoint began;
    /// Empty unless it has passed.
    std::optional<TimePoint> ended;
};

/// Follows the collectives of one attempt. It decides when the ranks are looked at, and what is said of their answers.
///
///     unbegun -> following <-> comparing <-> stalled
///                    ^--------------------------'
class CollectiveWatch {
public:
    /// Some rank has collectives. A `stall_warning` of zero turns off all notes, and the search for stalls.
    void begin(Duration stall_warning, int world_size, TimePoint now);

    /// When the next look is due; never while one is under way.
    [[nodiscard]] TimePoint next_look() const;
    /// The look that is due. Its answers must go to `review`.
    [[nodiscard]] TraceRequest start_look(TimePoint now);
    /// Returns what the user is to be told. `status` has every rank, in order, and its ages count back from `now`.
    [[nodiscard]] std::vector<std::string> review(const RankStatus& status, TimePoint now);
    /// Every rank has finished, so what stood still does so no more.
    [[nodiscard]] std::vector<std::string> finish(TimePoint now);

    /// What holds now.
    [[nodiscard]] std::vector<WatchFinding> findings() const;
    /// What the ranks showed at the start of a stall that has not passed.
    [[nodiscard]] const std::optional<Holdup>& holdup() const { return holdup_; }
    /// When the first rank was seen to have process groups.
    [[nodiscard]] std::optional<TimePoint> began() const { return began_; }
    /// The latest few hundred, in order.
    [[nodiscard]] const std::vector<Stall>& stalls() const { return stalls_; }
    [[nodiscard]] const std::map<int, SlowRank>& slow_ranks() const { return stragglers_.slow_ranks(); }

private:
    enum class State { unbegun, following, comparing, stalled };

    void review_pace(const RankStatus& status, TimePoint now, std::vector<std::string>& notes);
    /// The note on the ranks that were waiting for their evidence.
    [[nodiscard]] std::string tell_slow_ranks();
    void review_progress(const RankStatus& status, TimePoint now);
    void compare(const RankStatus& status, TimePoint now, std::vector<std::string>& notes);
    [[nodiscard]] bool has_waited_long(const RankTrace& trace) const;
    void review_stall(const RankStatus& status, TimePoint now, std::vector<std::string>& notes);
    [[nodiscard]] std::string end_stall(TimePoint now);

    State state_ = State::unbegun;
    Duration patience_{};
    int world_size_ = 1;
    std::optional<TimePoint> began_;
    std::optional<TraceRequest> under_way_;
    TimePoint next_progress_look_ = never;
    TimePoint next_pace_look_ = never;
    /// The ranks that had waited for long at the last comparison, and those of them whose wait is the stall.
    std::set<int> compared_;
    std::set<int> stalled_;
    std::optional<Holdup> holdup_;
    std::vector<Stall> stalls_;
    StragglerTracker stragglers_;
    /// Whether each slow rank's recovery has been told too.
    std::map<int, bool> told_;
    /// Slow ranks of which nothing has been said yet, since the next look is to bring their nodes' evidence.
    std::vector<int> newly_slow_;
};

}  // namespace dlaunch
