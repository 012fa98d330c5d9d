#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "agent/process/keeper_messages.hpp"
#include "agent/rendezvous/dial_failure.hpp"
#include "common/protocol/greeting.hpp"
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
};

/// Something that this node alone knows.
struct Say {
    std::string text;
};
/// The ranks are over; the agent's work is done.
struct Exit {
    Verdict verdict;
};
}  // namespace action

/// The daemon's orders and news appear as themselves, once each.
using Action = std::variant<action::Send, action::Dial, action::Say, action::Exit, RollCall, Note, OpenStore, Probe,
                            FreePort, Round, action::StopRanks, Lease, Standby, Inquire, RankStatus>;

/// An agent's decisions, from its first call to the daemon to its exit code.
/// Events and time go in and actions come out; it has no sockets, no processes and no clock.
class Lifecycle {
public:
    /// `daemon_name` completes "waiting for ...".
    Lifecycle(Join join, std::string daemon_name, Duration shutdown_timeout, TimePoint now);

    // The link to the daemon.
    void connected(const Welcome& welcome, TimePoint now);
    void dial_failed(std::string why, DialFailure failure);
    void disconnected(const std::string& why, TimePoint now);
    void received(const JobMessage& message, TimePoint now);

    /// The outcome of an OpenStore, a Probe or a FreePort.
    void answer(JobMessage message);
    /// For what is not worth repeating on a new link. False if there is no link now.
    bool send(JobMessage message);
    void observe(const Symptoms& symptoms);

    // The ranks.
    void rank_failed(RankFailed failure, TimePoint now);
    void rank_finished(int rank);
    /// `stopped`: how many of them did not end by themselves.
    void ranks_ended(int stopped, TimePoint now);
    void lease_ran_out(TimePoint now);

    /// This node cannot go on.
    void fault(const Verdict& verdict, TimePoint now);
    void stop_requested(const StopRequest& request, TimePoint now);
    /// Ends this node's part with a verdict from elsewhere, giving the ranks at most `grace`.
    void abort(const Verdict& verdict, Duration grace);

    void advance_to(TimePoint now);
    [[nodiscard]] TimePoint next_deadline() const;
    [[nodiscard]] std::vector<Action> take_actions();

    [[nodiscard]] bool has_run() const { return round_.has_value(); }
    [[nodiscard]] bool ranks_run() const { return running_; }
    /// "running", "spare" and the like.
    [[nodiscard]] std::string_view state() const;

private:
    /// How long an agent that already knows its exit code waits for the daemon to hear of it.
    static constexpr Duration exit_notice_timeout = 2s;

    // The steps of an attempt, in order. Each stage of probing is a step of its own.
    static constexpr int opening = 0;
    static constexpr int probing = 1;
    static constexpr int freeing = 1000;
    static constexpr int running = 1001;
    static constexpr int idle = 1002;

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
    void on(const Inquire& question, TimePoint now);
    void on(const RankStatus& status, TimePoint now);

    /// Kills the ranks, and then joins again as a newcomer.
    void start_over(const std::string& why, TimePoint now);
    void begin_new_life(TimePoint now);
    void forget_attempt();
    void pass_on_lease();

    /// False for an order that has been seen before.
    bool reach_step(int attempt, int step);
    void stop_ranks(action::StopRanks order);
    void settle_alone(TimePoint now);
    void conclude(const Verdict& verdict) { abort(verdict, shutdown_timeout_); }
    void give_up();
    /// For when its ranks have ended.
    [[nodiscard]] bool succeeded_alone() const;
    [[nodiscard]] Verdict daemon_lost(const std::string& why) const;
    [[nodiscard]] std::string silence() const;
    [[nodiscard]] bool has_lease() const { return join_.heartbeat_timeout > Duration::zero(); }

    Join join_;
    std::string daemon_name_;
    Duration shutdown_timeout_;
    /// When the wait for the present round began.
    TimePoint started_;

    bool connected_ = false;
    bool standing_ = false;
    bool durable_ = false;
    /// The daemon came back without any record of this job.
    bool forgotten_ = false;
    std::string dial_error_ = "no answer yet";

    /// The job can outlive this node, and may take it back.
    bool resilient_ = false;
    /// The job has moved on, and the ranks here are being killed.
    bool outcast_ = false;
    bool spare_ = false;

    std::pair<int, int> step_{-1, 0};
    std::optional<Round> round_;
    bool running_ = false;
    bool fenced_ = false;
    bool stopping_ = false;
    /// What the daemon has been told in this attempt, to tell it again on a new link.
    std::vector<JobMessage> journal_;
    std::optional<Symptoms> symptoms_;

    std::optional<Verdict> stop_verdict_;
    bool impatient_ = false;
    /// The best guess, for when the daemon cannot be asked.
    std::optional<Verdict> likely_;
    std::optional<Verdict> verdict_;

    bool exited_ = false;

    TimePoint next_heartbeat_ = never;
    TimePoint link_deadline_ = never;
    TimePoint lease_end_ = never;
    TimePoint give_up_at_ = never;
    TimePoint next_note_ = never;

    std::vector<Action> actions_;
};

}  // namespace dlaunch
