#pragma once

#include <functional>
#include <optional>

#include "agent/diagnosis/rank_watch.hpp"
#include "agent/lifecycle.hpp"
#include "agent/local_ranks.hpp"
#include "agent/rendezvous/daemon_finder.hpp"
#include "agent/rendezvous/prober.hpp"
#include "agent/rendezvous/rank_store.hpp"
#include "common/protocol/control_messages.hpp"

namespace dlaunch {

/// Runs one node's part of a job: it feeds a Lifecycle with events and carries out its actions.
class Agent {
public:
    struct Handlers {
        /// Called once, when no rank is left and all their output is with the sink.
        std::function<void(const Verdict&)> done;
        /// A part of the answer to `ask`.
        std::function<void(const RankStatus&)> status;
    };

    Agent(EventLoop& loop, Keeper& keeper, OutputSink& sink, AgentSpec spec, Survey survey, AgentContext context,
          Handlers handlers);

    void stop(StopRequest request);
    void signal_ranks(const SignalRanks& order) {
        if (!spec_.is_service) ranks_.keeper().send(order);
    }
    void suspend_ranks(const SuspendRanks& order) { ranks_.keeper().send(order); }
    void abort(const Verdict& verdict, Duration grace);
    void take_input(const Input& input) { ranks_.take_input(input); }
    /// False if the rank has no terminal on this node.
    bool attach(const AttachRequest& request) { return ranks_.attach(request); }
    /// False while the daemon cannot be reached.
    bool ask(const Query& query);

    [[nodiscard]] const AgentSpec& spec() const { return spec_; }
    [[nodiscard]] const Progress& progress() const { return progress_; }
    void fill_in(JobSummary& summary) const;
    /// Of the agents on one node, one speaks for it.
    [[nodiscard]] bool speaks_for_node() const { return !spec_.task || spec_.task->local_rank.value_or(0) == 0; }
    [[nodiscard]] bool has_run() const { return lifecycle_.has_run(); }

    /// Calls back when an embedded daemon, if there is one, is no longer needed by the other nodes.
    void when_free_to_exit(Callback done) { finder_.when_free_to_exit(std::move(done)); }

private:
    void connected(std::unique_ptr<Link> link, const Welcome& welcome);
    void disconnected(const std::string& why);
    void let_keeper_hold_link();
    /// Ends the phase of that name, unless an earlier attempt has.
    void end_phase(std::string_view name);
    void logs_ready();
    void ranks_started();

    /// Carries out what the last event led to.
    void act();
    void perform(const action::Send& send);
    void perform(const action::Dial& dial);
    void perform(const action::Say& say);
    void perform(const action::Exit& exit);
    void perform(const action::StopRanks& order);
    void perform(const RollCall& roll_call);
    void perform(const Note& note);
    void perform(const OpenStore& order);
    void perform(const Probe& order);
    void perform(const FreePort& order);
    void perform(const Round& round);
    void perform(const Standby& standby);
    void perform(const Lease& lease) { ranks_.keeper().send(lease); }
    void perform(const Inquire& question);
    void perform(const FenceResult& piece);
    void perform(const RankStatus& status) const { handlers_.status(status); }

    /// Says what the user may not expect of the job.
    /// The likely cause of the wait for the first round, if one is known.
    [[nodiscard]] std::string wait_advice() const;
    void advise_once();
    void introduce(const AttemptStart& attempt);
    [[nodiscard]] AttemptStart prepare_attempt(const Round& round);
    void send_to_daemon(const JobMessage& message);

    EventLoop& loop_;
    OutputSink& sink_;
    AgentSpec spec_;
    AgentContext context_;
    Handlers handlers_;
    Survey survey_;
    Lifecycle lifecycle_;
    DeadlineClock clock_;
    DaemonFinder finder_;
    std::unique_ptr<Link> daemon_link_;
    std::optional<RankStore> store_;
    std::optional<Prober> prober_;
    LocalRanks ranks_;
    std::optional<RankWatch> watch_;
    Progress progress_;
    TimePoint phase_began_;
    bool is_first_node_ = false;
    bool is_spare_ = false;
    bool has_advised_ = false;
};

}  // namespace dlaunch
