#include "agent/peer_agent.hpp"

#include <csignal>

#include "agent/agent.hpp"
#include "agent/io/stdin_reader.hpp"
#include "agent/node/descriptor_needs.hpp"
#include "agent/node_preparation.hpp"
#include "agent/process/job_signals.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "agent/report/exit_sequence.hpp"
#include "agent/time_limit/time_limit_watch.hpp"
#include "common/os/random.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

class PeerAgent {
public:
    PeerAgent(const AgentSpec& spec, const Environment& environment, ReportFiles files, FollowedLimit* limit)
        : spec_{spec},
          started_{files.started},
          terminal_{find_terminal()},
          on_running_{files.observer.running},
          on_gpus_taken_{files.observer.gpus_taken},
          console_{files.observer.open_console(loop_, [this](const StopRequest& request) { stop(request); })},
          signals_{loop_,
                   [this](StopRequest request) {
                       request.may_leave = true;
                       stop(request);
                   },
                   [this](const SignalRanks& order) { signal_ranks(order); }, spec.stop_signals},
          stdin_reader_{loop_, terminal_.has_value(),
                        [this](const Input& input) {
                            if (agent_) agent_->take_input(input);
                        }},
          exit_{loop_, *console_, spec.shutdown_timeout, std::move(files)} {
        preparation_.emplace(
            loop_, keeper_,
            NodePreparation::Settings{
                .spec = spec, .environment = [environment] { return environment; }, .disk_timeout = spec.join_timeout},
            NodePreparation::Handlers{.surveyed = [this](Survey found) { start_agent(std::move(found)); },
                                      .timed_out = [this](const Verdict& verdict) { abandon_preparation(verdict); },
                                      .say = [this](const std::string& line) { console_->say(line); },
                                      .waits_for_gpus = [this] { open_control_port_for_wait(); },
                                      .gpus_taken = on_gpus_taken_});
        if (limit != nullptr) time_limit_.emplace(loop_, *limit, time_limit_handlers());
    }

    int run() {
        loop_.run();
        return exit_.exit_code();
    }

private:
    TimeLimitWatch::Handlers time_limit_handlers() {
        return {.describe =
                    [this](JobSummary& summary) {
                        if (agent_) agent_->fill_in(summary);
                    },
                .signal_ranks = [this](const SignalRanks& order) { signal_ranks(order); },
                .stop = [this](const StopRequest& request) { stop(request); },
                .say = [this](const std::string& line) { console_->say(line); }};
    }

    void signal_ranks(const SignalRanks& order) {
        if (agent_) agent_->signal_ranks(order);
    }

    Verdict conclude(const Verdict& verdict) { return time_limit_ ? time_limit_->conclude(verdict) : verdict; }

    void abandon_preparation(const Verdict& verdict) {
        preparation_.reset();
        exit_.announce(spec_.job_id, conclude(verdict), {}, ExitSequence::Verbosity::whole);
        exit_.leave();
    }

    void start_agent(Survey survey) {
        AgentContext context{.terminal = terminal_,
                             .started = started_,
                             .on_running = [this](const Progress&) { on_running_(); },
                             .on_spare = on_running_,
                             .answer_attach = [this](const AttachReply& reply) { control_->pass_on(reply); }};
        if (!spec_.rendezvous.secret.empty()) context.key.emplace(spec_.rendezvous.secret);
        if (terminal_) context.want_input = [this] { stdin_reader_.request(); };
        const auto status = [this](const RankStatus& part) {
            if (part.id == report_query_id) exit_.keep_history(part.history);
            if (control_) control_->pass_on(exit_.with_earlier_runs(part));
        };
        open_control_port(agent_.emplace(loop_, keeper_, *console_, spec_, std::move(survey), std::move(context),
                                         Agent::Handlers{.done =
                                                             [this](const Verdict& verdict) {
                                                                 if (agent_) finish(*agent_, conclude(verdict));
                                                             },
                                                         .status = status}));
    }

    void open_control_port_for_wait() {
        control_.emplace(loop_, spec_, "agent", spec_.claim_id,
                         ControlPort::while_waiting([this](const StopRequest& request) { stop(request); }));
    }

    void open_control_port(Agent& agent) {
        const Rendezvous& rendezvous = spec_.rendezvous;
        control_.emplace(
            loop_, spec_, "agent",
            rendezvous.hosts.empty()
                ? random_hex(8)
                : fmt::format("{} {} {}", spec_.job_id, rendezvous.hosts.front(), rendezvous.ports.front()),
            ControlPort::Handlers{.describe = [&agent](JobSummary& summary) { agent.fill_in(summary); },
                                  .ask = [&agent](const Query& query) { return agent.ask(query); },
                                  .stop = [this](const StopRequest& request) { stop(request); },
                                  .attach = [&agent](const AttachRequest& request) { return agent.attach(request); }});
    }

    void stop(const StopRequest& request) {
        exit_.told_to_stop(request);
        if (agent_) {
            agent_->stop(request);
        } else if (preparation_) {
            abandon_preparation(stop_verdict(request));
        }
    }

    void finish(Agent& agent, const Verdict& verdict) {
        using enum ExitSequence::Verbosity;
        ExitSequence::Verbosity verbosity = agent.speaks_for_node() || !agent.has_run() ? one_line : silent;
        if ((verdict.lead && verdict.of_job) || (verbosity == one_line && !(spec_.shares_output && verdict.of_job)))
            verbosity = whole;
        // After the other agents have had their say, so that the report comes last.
        agent.when_free_to_exit([this, &agent, verdict, verbosity] {
            exit_.announce(spec_.job_id, verdict, agent.progress(), verbosity);
            exit_.leave();
        });
    }

    const AgentSpec& spec_;
    TimePoint started_;
    std::optional<TerminalShape> terminal_;
    Keeper keeper_;
    EventLoop loop_;
    Callback on_running_;
    std::function<void(const GpuUse&)> on_gpus_taken_;
    std::unique_ptr<JobConsole> console_;
    JobSignals signals_;
    StdinReader stdin_reader_;
    std::optional<NodePreparation> preparation_;
    std::optional<Agent> agent_;
    ExitSequence exit_;
    std::optional<ControlPort> control_;
    std::optional<TimeLimitWatch> time_limit_;
};

}  // namespace

int run_peer_agent(const AgentSpec& spec, const Environment& environment, ReportFiles files, FollowedLimit* limit) {
    hold_job_signals(spec.stop_signals);
    raise_ranks_descriptor_limit();
    if (!spec.directory.empty() || !spec.setup.empty()) files.make_absolute();
    return PeerAgent{spec, environment, std::move(files), limit}.run();
}

}  // namespace dlaunch
