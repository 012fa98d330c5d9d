#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <variant>
#include <vector>

#include "agent/launch_messages.hpp"
#include "launcher/fan_out/agent_roll_call.hpp"
#include "launcher/fan_out/launcher_states.hpp"
#include "launcher/fan_out/link_table.hpp"

namespace dlaunch {

namespace launcher_lifecycle {

struct Send {
    AgentLinkId link = 0;
    LaunchMessage message;
};
/// Send the message on every open link.
struct Broadcast {
    LaunchMessage message;
};
/// Send the agent its Launch.
struct Admit {
    AgentLinkId link = 0;
    int node = 0;
    Duration join_timeout{};
    /// It was cut off, and so has no claim to its old node rank.
    bool returning = false;
    bool job_has_begun = false;
};
struct Close {
    AgentLinkId link = 0;
};
/// Print the ranks' output, and pause the link if the reader is behind.
struct Print {
    AgentLinkId link = 0;
    Output output;
};
/// Pass a rank's request on to the caller of dlaunch.run.
struct Relay {
    AgentLinkId link = 0;
    CallFrame request;
};
/// This node's starter has done its work.
struct AgentCalled {
    int node = 0;
};
/// No further agent will read the ticket.
struct RemoveTicket {};
/// Start no more starters, and end those that no agent has come through.
struct CancelStarters {};
/// Print the job's one verdict, and end the starters that are not worth waiting for.
struct Announce {
    Verdict verdict;
};
struct TerminateStarters {};
/// Exit once the output is written.
struct Leave {};

/// A line for the user is a Note, and the count of those who are awaited a RollCall. An agent's wish for input and its
/// answers to `ask` and `attach` appear as themselves. So does RanksRun, once every node of a round has said it, and
/// GpuUse, with its node filled in.
using Action =
    std::variant<Send, Broadcast, Admit, Close, Print, Relay, AgentCalled, RemoveTicket, CancelStarters, Announce,
                 TerminateStarters, Leave, Note, RollCall, InputWanted, RankStatus, AttachReply, RanksRun, GpuUse>;

}  // namespace launcher_lifecycle

/// A fan-out launcher's decisions, from the start of its starters to its exit code.
/// Events and time go in and actions come out; it has no sockets, no processes and no clock.
class LauncherLifecycle {
public:
    struct Settings {
        AgentSpec spec;
        /// By node number.
        std::vector<std::string> hosts;
        std::string own_host;
        std::string starter_name;
        /// Gives the latest line of a starter that is still awaited, for the roll call to quote.
        std::function<std::string()> starter_words;
        /// When dlaunch began, which is when --join-timeout did.
        TimePoint started;
        /// As the starter says. There is then no time to wait for the report.
        bool killed_after_loss = false;
    };

    LauncherLifecycle(Settings settings, TimePoint now);

    // The links to the agents.
    void link_opened(AgentLinkId link) { links_.add(link); }
    /// Takes nothing for a message that could not be decoded.
    void received(AgentLinkId link, std::optional<LaunchMessage> message, TimePoint now);
    /// A message has come that this release may skip.
    void skipped_message(AgentLinkId link) { links_.heard(link); }
    void link_closed(AgentLinkId link, TimePoint now);
    void link_paused(AgentLinkId link) { links_.paused(link); }
    void links_resumed() { links_.all_resumed(); }

    // The starters.
    /// One gave up before the agents of these nodes had called. With no nodes, none can be started.
    void starter_failed(const Verdict& verdict, const std::set<int>& nodes, TimePoint now);
    void starters_ended(TimePoint now);

    // The user, and the launcher's own daemon.
    void stop_requested(const StopRequest& request, TimePoint now);
    void input_read(const Input& input);
    /// False if there is no agent to ask.
    bool ask(const Query& query);
    void attach(const AttachRequest& request);
    void daemon_decided(const Verdict& verdict, TimePoint now);

    /// Takes a suspension of this process out of its waits.
    void postpone(Duration pause);
    void advance_to(TimePoint now);
    [[nodiscard]] TimePoint next_deadline() const;
    [[nodiscard]] std::vector<launcher_lifecycle::Action> take_actions();

    [[nodiscard]] const Progress& progress() const { return progress_; }
    /// "waiting", "running" or "stopping".
    [[nodiscard]] std::string_view state() const;

private:
    using State = launcher_lifecycle::State;
    using Event = launcher_lifecycle::Event;

    enum class Starters { running, ended };

    /// The requests to stop that the launcher has had.
    struct OwnStop {
        Verdict verdict;
        bool kill = false;
        /// How often the wait for the links has been made longer since.
        std::int64_t extensions = 0;
    };

    void call_roll(TimePoint now);
    void introduce(AgentLinkId link, const AgentArrival& arrival, TimePoint now);
    /// Returns false for an agent that is to be turned away.
    bool admit(AgentLinkId link, int node, const AgentArrival& arrival, TimePoint now);
    void note_progress(int node, Progress progress, TimePoint now);
    void count_running(const RanksRun& news);
    void pass_on(AgentLinkId link, AttachReply reply);

    void close(AgentLinkId link);
    void lose(AgentLinkId link, const std::string& how, TimePoint now);
    void agent_finished(int node, const Verdict& verdict, TimePoint now);
    void warn_of_lost_output(const std::set<int>& nodes);

    /// Ends the job on every node, also on those that the daemon cannot tell. Only the first verdict counts.
    void end_with(const Verdict& verdict, TimePoint now);
    void end_with(const Verdict& verdict, Event cause, TimePoint now);
    void end_for_loss(int node, const std::string& how, TimePoint now);
    void report_slow_stop();
    void wait_for_links(Duration timeout, TimePoint now);
    void links_overdue(TimePoint now);
    void starters_overdue(TimePoint now);
    void leave_if_done(TimePoint now);

    [[nodiscard]] Duration shutdown_wait() const;
    [[nodiscard]] std::set<int> linked_nodes() const;
    [[nodiscard]] const std::string& host_of(int node) const;
    [[nodiscard]] std::string list_hosts(const std::set<int>& nodes) const;

    Settings settings_;
    std::map<std::string, int> node_by_host_;
    StateMachine<State, Event> state_{launcher_lifecycle::table};
    LinkTable links_;
    AgentRollCall roll_call_;
    Starters starters_ = Starters::running;
    Progress progress_;
    int input_node_ = 0;
    /// The latest attempt in which the ranks of some node run, and on how many they do.
    RanksRun running_;
    /// The link to each rank that somebody is attached to.
    std::map<int, AgentLinkId> attached_;
    std::optional<OwnStop> stop_;
    std::optional<Verdict> verdict_;

    TimePoint join_deadline_;
    /// The earliest times for the next count of agents, and for the next one that stays on the screen.
    TimePoint next_count_;
    TimePoint next_lasting_count_;
    TimePoint next_roll_call_;
    TimePoint next_heartbeat_;
    TimePoint report_slow_stop_at_ = never;
    /// When to see whether anything is left to wait for.
    TimePoint next_exit_check_ = never;
    /// The end of the wait for the links or, once the verdict is printed, for the starters.
    TimePoint exit_deadline_ = never;

    std::vector<launcher_lifecycle::Action> actions_;
};

}  // namespace dlaunch
