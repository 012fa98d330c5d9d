#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "rendezvousd/diagnosis/attempt_timeline.hpp"
#include "rendezvousd/diagnosis/blame.hpp"
#include "rendezvousd/fence/fence_board.hpp"
#include "rendezvousd/job/outbox.hpp"

namespace dlaunch {

/// The ranks of one attempt, from their start until the last has ended: where they run, why they fail, and stopping
/// them.
///
///     unstarted -> running -> stopping
class Attempt {
public:
    enum class State { unstarted, running, stopping };

    /// Orders the members of the round to start their ranks.
    void start(Round round, const Membership& members, Outbox& outbox, TimePoint now);
    /// Follows `start` in a restored job, and repeats the order to stop if there was one. `began` is its real start.
    void restore(const AttemptRecord& record, TimePoint began, std::string change, const Membership& members,
                 Outbox& outbox, TimePoint now);

    /// Returns whether the failure is news, and the cause of the attempt's end is known with it.
    [[nodiscard]] bool rank_failed(MemberId id, const RankFailed& failure, const Membership& members, TimePoint now);
    void rank_finished(const RankFinished& finished);
    /// Returns whether this is news.
    [[nodiscard]] bool ranks_ended(MemberId id, const Ended& ended, const Membership& members, Outbox& outbox,
                                   TimePoint now);
    /// Notes that an agent has killed its ranks because its lease ran out.
    void ranks_killed(MemberId id, int count);
    /// Stops waiting for a member's ranks, and counts its loss as a cause if it had any.
    void member_lost(MemberId id, const Verdict& loss, TimePoint now);
    /// Notes that a member's ranks die when its lease ends, although the Round did not ask for that.
    void note_fenced(MemberId id);

    /// Both answer the agents. An entry may end the attempt.
    void enter_fence(MemberId id, const FenceEntry& piece, const Membership& members, Outbox& outbox, TimePoint now);
    void read_fence(MemberId id, const FenceRead& request, Outbox& outbox) const;

    /// Notes a cause of failure that is not a rank's, such as a lost node.
    void fail(const Verdict& cause, TimePoint now) { blame_.other_cause(cause, now); }
    void hung(const Verdict& cause, bool culprit_runs, TimePoint now) { blame_.hung(cause, culprit_runs, now); }
    /// Like `fail`, for a cause after which the job cannot go on.
    void fail_for_good(const Verdict& cause, TimePoint now);
    void note_stop_request(const Verdict& verdict) { blame_.told_to_stop(verdict); }
    /// Says why the next round has other members. The first reason stays.
    void note_change(std::string why, ChangeEffect effect);

    /// Orders the ranks stopped, once for each signal.
    void stop(int signal, bool from_scheduler, const Membership& members, Outbox& outbox, TimePoint now);
    /// Stops the ranks with TERM, unless they are being stopped already.
    void terminate(const Membership& members, Outbox& outbox, TimePoint now);
    /// Like `terminate`, for the sake of the change that was noted. Ranks that fail from now on are not blamed.
    void terminate_for_change(const Membership& members, Outbox& outbox, TimePoint now);
    /// Whether ranks have timed out and no culprit has turned up in time. The others then run on until they have been
    /// looked at, and whoever does that must `terminate` them.
    [[nodiscard]] bool take_unexplained_timeout(TimePoint now);
    void note_holdup(Holdup holdup) { blame_.note_holdup(std::move(holdup)); }
    /// Puts what the watch has seen since its last look on the timeline.
    void note_collectives(const CollectiveWatch& watch, TimePoint now);
    void advance_to(const Membership& members, Outbox& outbox, TimePoint now);

    [[nodiscard]] State state() const { return state_; }
    [[nodiscard]] TimePoint next_deadline() const {
        return state_ == State::running ? std::min(stop_at_, name_late_members_at_) : report_slow_stop_at_;
    }
    [[nodiscard]] std::size_t fence_bytes() const { return fences_.bytes(); }
    [[nodiscard]] TimePoint started_at() const { return started_at_; }
    [[nodiscard]] int number() const { return number_; }
    [[nodiscard]] bool has_ranks(MemberId id) const { return with_ranks_.contains(id); }
    [[nodiscard]] std::size_t members_with_ranks() const { return with_ranks_.size(); }
    /// Whether the member's ranks die when its lease ends.
    [[nodiscard]] bool is_fenced(MemberId id) const { return !unfenced_.contains(id); }
    /// What members have found of their GPUs as their ranks ended.
    [[nodiscard]] const std::map<MemberId, std::string>& gpu_faults() const { return gpu_faults_; }
    [[nodiscard]] const Blame& blame() const { return blame_; }
    /// The blame's verdict, or the change for which the ranks were stopped.
    [[nodiscard]] Verdict outcome() const;
    [[nodiscard]] AttemptTimeline& timeline() { return timeline_; }
    [[nodiscard]] const AttemptTimeline& timeline() const { return timeline_; }
    /// Whether the job ends with this attempt, whatever restarts it has left.
    [[nodiscard]] bool is_last() const { return is_last_; }
    [[nodiscard]] const std::string& change() const { return change_; }
    [[nodiscard]] ChangeEffect change_effect() const { return change_effect_; }

    [[nodiscard]] AttemptRecord record() const;
    /// Whether the record must be saved, for a Stop or for news on the timeline since this was last asked.
    [[nodiscard]] bool take_changed() { return std::exchange(changed_, false); }

private:
    [[nodiscard]] std::string describe_slow_stop(const Membership& members) const;
    /// Ends the attempt if a fence waits for a member whose ranks have all exited 0.
    void check_fence_can_complete(const Membership& members, Outbox& outbox, TimePoint now);
    void name_late_members(const Membership& members, Outbox& outbox) const;

    State state_ = State::unstarted;
    int number_ = -1;
    TimePoint started_at_;
    std::set<MemberId> with_ranks_;
    std::set<MemberId> unfenced_;
    /// The ranks of each member whose failures have been counted.
    std::map<MemberId, std::set<int>> failed_;
    std::map<MemberId, std::string> gpu_faults_;
    Blame blame_;
    AttemptTimeline timeline_;
    bool is_last_ = false;
    std::string change_;
    ChangeEffect change_effect_ = ChangeEffect::none;

    std::set<int> signals_sent_;
    std::optional<Stop> last_stop_;
    /// When to stop waiting for the rank whose peers have lost it.
    TimePoint stop_at_ = never;
    TimePoint report_slow_stop_at_ = never;
    FenceBoard fences_;
    /// When to say who is not on the way to a fence that others have announced.
    TimePoint name_late_members_at_ = never;
    bool changed_ = false;
};

}  // namespace dlaunch
