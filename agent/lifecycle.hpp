#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "agent/daemon_session.hpp"
#include "agent/daemon_wait.hpp"
#include "agent/lifecycle_states.hpp"
#include "agent/node_attempt.hpp"
#include "agent/process/keeper_messages.hpp"
#include "agent/rendezvous/dial_failure.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

namespace action {
struct Send {
    JobMessage message;
};
/// Drop the link, if there is one, and look for the daemon.
struct Dial {};
struct StopRanks {
    int signal = 0;
    Duration grace{};
    bool from_scheduler = false;
    bool after_failure = false;
    bool after_hang = false;
};

/// A line for the user, about something that this node alone knows.
struct Say {
    std::string text;
};
/// The ranks are over; the agent's work is done.
struct Exit {
    Verdict verdict;
};
}  // namespace action

/// What a Lifecycle asks its agent to do. The daemon's orders and news appear as themselves, once each.
using Action = std::variant<action::Send, action::Dial, action::Say, action::Exit, RollCall, Note, OpenStore, Probe,
                            FreePort, Round, action::StopRanks, Lease, Standby, Inquire, RankStatus, FenceResult>;

/// An agent's decisions, from its first call to the daemon to its exit code.
/// Events and time go in and actions come out; it has no sockets, no processes and no clock.
class Lifecycle {
public:
    /// `daemon_name` completes "waiting for ...". The age in `join` is the agent's at `now`.
    Lifecycle(Join join, std::string daemon_name, Duration shutdown_timeout, TimePoint now);

    // The link to the daemon.
    void send_heartbeats_at_least_every(Duration interval) { daemon_.send_heartbeats_at_least_every(interval); }
    void connected(const Welcome& welcome, TimePoint now);
    void dial_failed(std::string why, DialFailure failure);
    void disconnected(const std::string& why, TimePoint now);
    void received(const JobMessage& message, TimePoint now);

    /// The outcome of an OpenStore, a Probe or a FreePort.
    void answer(JobMessage message);
    /// Sends a message that is not worth repeating on a new link. False if there is no link now.
    bool send(JobMessage message);
    void observe(const Symptoms& symptoms);

    // The ranks.
    void rank_failed(RankFailed failure, TimePoint now);
    void rank_finished(int rank);
    /// `stopped`: how many of them did not end by themselves.
    void ranks_ended(int stopped, TimePoint now, std::string gpu_fault = {});
    void lease_ran_out(TimePoint now);

    /// This node cannot go on.
    void fault(const Verdict& verdict, TimePoint now) { give_up({verdict, true}, now); }
    /// It cannot open the store, which may be the fault of the job's options.
    void store_failed(const Verdict& verdict, TimePoint now) { give_up({verdict, false}, now); }
    void stop_requested(const StopRequest& request, TimePoint now);
    /// Ends this node's part with a verdict from elsewhere, giving the ranks at most `grace`.
    void abort(const Verdict& verdict, Duration grace);

    /// This process has been suspended for `pause`, up to now. None of that counts against any wait.
    void resumed(Duration pause, TimePoint now);
    void advance_to(TimePoint now);
    [[nodiscard]] TimePoint next_deadline() const;
    [[nodiscard]] std::vector<Action> take_actions();

    [[nodiscard]] bool has_run() const { return round_.has_value(); }
    [[nodiscard]] bool ranks_run() const { return state_.is_in(lifecycle::with_ranks); }
    /// Whether the job could go on without this node.
    [[nodiscard]] bool is_replaceable() const { return node_loss_ == NodeLoss::tolerated; }
    /// "running", "spare" and the like.
    [[nodiscard]] std::string_view state() const;

private:
    using State = lifecycle::State;
    using Event = lifecycle::Event;

    /// Whether the job can outlive this node, and may take it back.
    enum class NodeLoss { ends_job, tolerated };

    /// A request to stop that this node has had.
    struct OwnStop {
        Verdict verdict;
        /// It skips the grace period, and the wait for the daemon's verdict.
        bool kill = false;
    };

    void on(const HeartbeatAck& ack, TimePoint now);
    void on(const RollCall& roll_call, TimePoint now);
    void on(const Note& note, TimePoint now);
    void on(const OpenStore& order, TimePoint now);
    void on(const Probe& order, TimePoint now);
    void on(const FreePort& order, TimePoint now);
    void on(const Round& round, TimePoint now);
    void on(const Stop& stop, TimePoint now);
    void on(const Verdict& verdict, TimePoint now);
    void on(const Forgotten& forgotten, TimePoint now);
    void on(const Standby& standby, TimePoint now);
    void on(const Dismissed& dismissed, TimePoint now);
    void on(const Delayed& delay, TimePoint now);
    void on(const Inquire& question, TimePoint now);
    void on(const RankStatus& status, TimePoint now);
    void on(const FenceResult& piece, TimePoint now);

    /// Goes on to a step that the daemon has ordered. False for an order that has been seen before, or comes too late.
    bool reach_step(AttemptStep step, Event event);
    /// Tells the daemon all that there is to say of this attempt. It ignores what it has heard before.
    void send_journal();
    void stop_ranks(action::StopRanks order);
    void pass_on_lease();
    void send_due_heartbeat(TimePoint now);
    void note_resilience(bool resilient);

    /// Kills the ranks, and then joins again as a newcomer.
    void lose_membership(const std::string& why, TimePoint now);
    void join_again(TimePoint now);
    /// Decides what a node that has no daemon does next.
    void go_on_without_daemon(TimePoint now);

    void give_up(const Fault& fault, TimePoint now);
    void conclude(const Verdict& verdict) { abort(verdict, shutdown_timeout_); }
    /// The verdict of a request to stop, or else the likely one.
    [[nodiscard]] std::optional<Verdict> own_verdict() const;
    /// The verdict of a node that has waited for the daemon long enough.
    [[nodiscard]] Verdict verdict_without_daemon() const;
    /// When to stop waiting for an order that the daemon holds back, and the verdict then.
    [[nodiscard]] TimePoint end_of_delay() const;
    [[nodiscard]] Verdict verdict_after_delay() const;
    [[nodiscard]] bool is_whole_job() const { return join_.members == 1 && node_loss_ == NodeLoss::ends_job; }
    /// Once its ranks have ended: this node is the whole job, and needs nobody to tell it that it succeeded.
    [[nodiscard]] bool succeeded_alone() const;
    /// The daemon has given this agent an order, or has dismissed it.
    [[nodiscard]] bool has_been_member() const { return attempt_.exists() || join_.life > 0; }
    [[nodiscard]] bool holds_lease() const { return ranks_run() && attempt_.fenced; }

    Join join_;
    Duration shutdown_timeout_;
    StateMachine<State, Event> state_{lifecycle::table};
    DaemonSession daemon_;
    DaemonWait wait_;
    NodeLoss node_loss_;
    NodeAttempt attempt_;
    /// The latest one, which may be of an earlier attempt.
    std::optional<Round> round_;
    /// An order that was read after a suspension, and waits for a new lease.
    std::optional<Round> unleased_round_;
    std::optional<OwnStop> stop_;
    /// Why this node can run no more ranks. It then takes no part in any later attempt.
    std::optional<Verdict> fault_;
    /// What the agent exits with, as soon as it has no ranks.
    std::optional<Verdict> verdict_;

    TimePoint launched_;

    std::vector<Action> actions_;
};

}  // namespace dlaunch
