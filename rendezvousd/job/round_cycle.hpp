#pragma once

#include <optional>
#include <string>

#include "common/protocol/progress.hpp"
#include "rendezvousd/diagnosis/history_recorder.hpp"
#include "rendezvousd/job/attempt.hpp"
#include "rendezvousd/job/attempt_setup.hpp"
#include "rendezvousd/job/eviction_policy.hpp"
#include "rendezvousd/job/inquiries.hpp"
#include "rendezvousd/job/restart_policy.hpp"
#include "rendezvousd/job/round_forming.hpp"

namespace dlaunch {

/// Takes a job from phase to phase, round after round, to its verdict. Each phase has a class of its own, and this
/// hands it the events.
///
///     forming -> setting_up -> running -> finished
///        ^-----------'------------'
class RoundCycle {
public:
    RoundCycle(bool standing_daemon, Duration wall_offset) : standing_{standing_daemon}, recorder_{wall_offset} {}
    /// For a restored job. It gives each member its latest order again.
    RoundCycle(const JobRecord& saved, Duration wall_offset, Membership& members, Outbox& outbox, TimePoint now);

    /// Takes note of an agent that has just been added to the members, and of how long it is willing to wait.
    void member_joined(MemberId id, Duration join_timeout, Membership& members, Outbox& outbox, TimePoint now);
    /// Says why a member of the round will not be in the next one as it was.
    void note_change(MemberId id, std::string why, const Membership& members);
    /// Like `note_change`, for any member that is about to be removed. If that costs the job an attempt, it counts
    /// against the node.
    void note_departure(MemberId id, const std::string& why, const Membership& members, TimePoint now);
    /// Notes that a node was given up while it had ranks. The next round waits until its keeper has killed them.
    void lease_ended(TimePoint now) { ranks_dead_at_ = now + kill_margin; }
    /// Takes what a member says about an attempt or an inquiry, and ignores any other message.
    void receive(MemberId id, const JobMessage& message, Membership& members, Outbox& outbox, TimePoint now);
    void note_heartbeat(const std::string& host, const Heartbeat& heartbeat, TimePoint now) {
        inquiries_.note_heartbeat(host, heartbeat, now);
    }
    void answer(LinkId asker, const Query& query, const Membership& members, Outbox& outbox, TimePoint now);
    void advance_to(Membership& members, Outbox& outbox, TimePoint now);
    void postpone(Duration pause);

    /// Stops the ranks and then the job.
    void stop(const StopRequest& request, const Membership& members, Outbox& outbox, TimePoint now);
    /// Evicts a node or restarts the ranks, as the user has asked.
    [[nodiscard]] InterventionReply intervene(const Intervention& wish, Membership& members, Outbox& outbox,
                                              TimePoint now);
    /// Ends the attempt for the cause that it has been given, or the job if no ranks run.
    void break_off(Membership& members, Outbox& outbox, TimePoint now);
    /// Goes back to forming a round, which takes at least `pause`. No rank may be left.
    void regroup(Duration pause, Membership& members, Outbox& outbox, TimePoint now);
    void finish(Verdict verdict, const Membership& members, Outbox& outbox, TimePoint now);

    /// Whether the first round has yet to form.
    [[nodiscard]] bool gathering() const {
        return phase_ == Phase::forming && forming_.state() == RoundForming::State::gathering;
    }
    [[nodiscard]] bool ranks_run() const { return phase_ == Phase::running; }
    /// Whether the job has got past the setup of its first attempt, or has begun a second.
    [[nodiscard]] bool past_first_setup() const { return ranks_run() || setup_.attempt() > 0; }
    /// Whether ranks must die with their agent's lease. They need not where no round can follow and the daemon does
    /// not die with the job.
    [[nodiscard]] bool fenced(const Membership& members) const;
    /// The attempt whose ranks run; at other times, one that is unstarted.
    [[nodiscard]] Attempt& attempt() { return attempt_; }
    [[nodiscard]] const Attempt& attempt() const { return attempt_; }
    [[nodiscard]] const std::optional<Verdict>& verdict() const { return verdict_; }
    /// When the latest round that got its ranks was formed, unless that was before a restart of the daemon.
    [[nodiscard]] std::optional<TimePoint> last_round_formed() const { return last_round_formed_; }
    [[nodiscard]] bool has_open_inquiries() const { return inquiries_.any_open(); }
    [[nodiscard]] TimePoint next_deadline() const;
    [[nodiscard]] Progress progress() const;
    [[nodiscard]] const HistoryRecorder& recorder() const { return recorder_; }
    [[nodiscard]] std::optional<JobHistory> history(TimePoint now) const {
        return recorder_.history(attempt_.timeline(), now);
    }
    [[nodiscard]] std::string describe_state(const Membership& members) const;

    [[nodiscard]] JobRecord record(const Membership& members) const;
    /// Whether the record must be saved, for what has happened since this was last asked.
    [[nodiscard]] bool take_changed();

private:
    enum class Phase { forming, setting_up, running, finished };

    void form_if_due(Membership& members, Outbox& outbox, TimePoint now);
    /// Ends the job, or warns, if the nodes' reports give reason to.
    bool passes_checks(const Membership& members, Outbox& outbox, TimePoint now);
    void order_spares(const Membership& members, Outbox& outbox) const;
    /// Tells the user what the eviction policy has done, if anything.
    void announce_eviction(std::string text, const Membership& members, Outbox& outbox);
    void continue_setup(MemberId id, const JobMessage& answer, Membership& members, Outbox& outbox, TimePoint now);
    void conclude_inquiries(const Membership& members, Outbox& outbox, TimePoint now);
    /// Ends the round, if there is one, without spending a restart.
    void renew_round(std::string why, Membership& members, Outbox& outbox, TimePoint now);
    void grow(const Membership& members, Outbox& outbox, TimePoint now);
    void end_attempt_if_over(Membership& members, Outbox& outbox, TimePoint now);

    bool standing_;
    Phase phase_ = Phase::forming;
    RoundForming forming_;
    AttemptSetup setup_;
    Attempt attempt_;
    RestartPolicy restart_policy_;
    EvictionPolicy eviction_policy_;
    Inquiries inquiries_;
    HistoryRecorder recorder_;
    /// The latest Round, with the first node's placement.
    Round round_{.attempt = -1, .placement = {.nodes = 0, .world_size = 0}};
    TimePoint setup_began_;
    std::optional<TimePoint> last_round_formed_;
    TimePoint ranks_dead_at_;
    /// What the job is restarting for, until the next attempt runs.
    std::optional<Verdict> last_failure_;
    std::optional<Verdict> verdict_;
    bool changed_ = false;
};

}  // namespace dlaunch
