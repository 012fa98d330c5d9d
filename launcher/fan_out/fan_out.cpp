#include "launcher/fan_out/fan_out.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "agent/call_relay.hpp"
#include "agent/io/stdin_reader.hpp"
#include "agent/node/descriptor_needs.hpp"
#include "agent/process/deadline_clock.hpp"
#include "agent/process/job_signals.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "agent/rendezvous/embedded_daemon.hpp"
#include "agent/report/exit_sequence.hpp"
#include "agent/time_limit/time_limit_watch.hpp"
#include "common/failure.hpp"
#include "launcher/fan_out/agent_links.hpp"
#include "launcher/fan_out/agent_orders.hpp"
#include "launcher/fan_out/launcher_lifecycle.hpp"
#include "launcher/fan_out/starter_pool.hpp"
#include "launcher/fan_out/startup_watchdog.hpp"
#include "launcher/fan_out/ticket_file.hpp"

namespace dlaunch {
namespace {

/// Feeds a LauncherLifecycle with events and carries out its actions.
class FanOut {
public:
    /// Does all that can block, such as writing the ticket file and searching PATH, since the loop does not run yet.
    FanOut(const Plan& plan, const Options& options, const Environment& environment, ReportFiles files,
           FollowedLimit* limit)
        : plan_{plan},
          started_{files.started},
          orders_{plan, environment},
          key_{orders_.secret()},
          lifecycle_{{plan.spec, names_of(plan.hosts), this_host(), std::string{plan.starter->name},
                      [this] { return starters_.latest_words(); }, started_, plan.starter->kills_job_after_loss},
                     Clock::now()},
          on_running_{files.observer.running},
          on_gpus_taken_{files.observer.gpus_taken},
          console_{files.observer.open_console(loop_, [this](const StopRequest& request) { stop(request); })},
          exit_{loop_, *console_, plan.spec.shutdown_timeout, std::move(files)},
          signals_{loop_, [this](const StopRequest& request) { stop(request); },
                   [this](const SignalRanks& order) { links_.broadcast(order); }, plan.spec.stop_signals},
          stdin_reader_{loop_, has_input(),
                        [this](const Input& input) {
                            lifecycle_.input_read(input);
                            act();
                        }},
          daemon_{loop_, orders_.open_port(), key_, daemon_options(),
                  [this](const std::string& line) { console_->say(line); }},
          links_{*console_, link_handlers()},
          starters_{loop_, plan, environment, raise_descriptor_limit(), starter_handlers()},
          control_{loop_, plan.spec, "launcher", orders_.identity(), control_handlers()} {
        daemon_.server()->offer(Service::launcher, [this, needs = needs_of_agents(plan.spec)](Client client) {
            if (client.has_key && client.require(needs)) links_.adopt(client.welcome());
        });
        if (const Program& program = plan.spec.program; program.kind == Program::Kind::python_call) {
            caller_.emplace(loop_, program.arguments.front(),
                            [this](AgentLinkId link, const CallFrame& reply) { links_.send(link, reply); });
        }
        stdin_reader_.announce_suspensions(loop_, [this](int signal) { links_.broadcast(SignalRanks{signal}); });
        if (limit != nullptr) time_limit_.emplace(loop_, *limit, time_limit_handlers());
        start_agents(options, environment);
        key_.prepare();  // While the starters are busy.
        act();
    }

    int run() {
        loop_.run();
        return exit_.exit_code();
    }

private:
    void start_agents(const Options& options, const Environment& environment) {
        StarterInput input = starter_input(plan_, options, environment, orders_.executable());
        if (plan_.starter->needs_ticket_file)
            input.ticket_file =
                ticket_file_.emplace(loop_, encode_launch(orders_.ticket(false)), environment, orders_.directory())
                    .path();
        std::vector<StarterCommand> commands = plan_.starter->commands(input);
        const int links_per_agent = options.daemon ? 1 : 2;
        // A login's session is closed before its agent has both links, unless they must go through it.
        require_descriptors({.for_agents = links_per_agent * std::ssize(plan_.hosts) + std::ssize(commands)});
        if (std::ranges::any_of(commands, &StarterCommand::logs_in)) {
            login_supplies_.emplace(loop_,
                                    LoginSupplies::Settings{orders_.ticket(false), input.executable, options.sync,
                                                            environment, plan_.spec.verbosity},
                                    login_handlers());
        }
        const auto ticket_for = [this](const StarterCommand& command) {
            return command.direct || !plan_.starter->needs_ticket_file ? encode_launch(orders_.ticket(command.direct))
                                                                       : "";
        };
        starters_.start(std::move(commands), ticket_for, login_supplies_ ? &*login_supplies_ : nullptr);
        if (starters_.empty()) lifecycle_.starters_ended(clock_.now());
    }

    // Events.

    Daemon::Options daemon_options() {
        return {.only_job = plan_.spec.job_id,
                .expected_hosts = names_of(plan_.hosts),
                .on_verdict = [this](const auto&, const auto&, const Verdict& verdict) {
                    lifecycle_.daemon_decided(verdict, clock_.now());
                    act();
                }};
    }

    AgentLinks::Handlers link_handlers() {
        return {.opened = [this](AgentLinkId link) { lifecycle_.link_opened(link); },
                .frame =
                    [this](AgentLinkId link, std::string_view body) {
                        if (is_later_launch_message(body)) {
                            lifecycle_.skipped_message(link);
                        } else {
                            lifecycle_.received(link, decode_launch(body), clock_.now());
                        }
                        act();
                    },
                .closed =
                    [this](AgentLinkId link) {
                        lifecycle_.link_closed(link, clock_.now());
                        act();
                    },
                .paused = [this](AgentLinkId link) { lifecycle_.link_paused(link); },
                .resumed = [this] { lifecycle_.links_resumed(); }};
    }

    StarterPool::Handlers starter_handlers() {
        return {.failed =
                    [this](const Verdict& verdict, const std::set<int>& nodes) {
                        lifecycle_.starter_failed(verdict, nodes, clock_.now());
                        act();
                    },
                .emptied =
                    [this] {
                        lifecycle_.starters_ended(clock_.now());
                        act();
                    }};
    }

    LoginSupplies::Handlers login_handlers() {
        return {.accept = [this](UniqueFd socket,
                                 const Route& route) { daemon_.server()->accept(std::move(socket), route); },
                .say = [this](const std::string& line) { console_->say(line); }};
    }

    ControlPort::Handlers control_handlers() {
        return {.describe =
                    [this](JobSummary& summary) {
                        summary.state = lifecycle_.state();
                        summary.progress = lifecycle_.progress();
                    },
                .ask =
                    [this](const Query& query) {
                        const bool asked = lifecycle_.ask(query);
                        act();
                        return asked;
                    },
                .stop = [this](const StopRequest& request) { stop(request); },
                .attach =
                    [this](const AttachRequest& request) {
                        lifecycle_.attach(request);
                        act();
                        return true;
                    }};
    }

    TimeLimitWatch::Handlers time_limit_handlers() {
        return {.describe = control_handlers().describe,
                .signal_ranks = [this](const SignalRanks& order) { links_.broadcast(order); },
                .stop = [this](const StopRequest& request) { stop(request); },
                .say = [this](const std::string& line) { console_->say(line); }};
    }

    void stop(const StopRequest& request) {
        exit_.told_to_stop(request);
        lifecycle_.stop_requested(request, clock_.now());
        act();
    }

    // Actions.

    /// Carries out what the last event led to.
    void act() {
        for (const launcher_lifecycle::Action& action : lifecycle_.take_actions())
            std::visit([this](const auto& order) { perform(order); }, action);
        clock_.wake_by(lifecycle_.next_deadline(), [this] {
            lifecycle_.advance_to(clock_.now());
            act();
        });
    }

    void perform(const launcher_lifecycle::Send& order) { links_.send(order.link, order.message); }
    void perform(const launcher_lifecycle::Broadcast& order) { links_.broadcast(order.message); }
    void perform(const launcher_lifecycle::Close& order) { links_.close(order.link); }
    void perform(const launcher_lifecycle::Print& order) { links_.print(order.link, order.output); }
    void perform(const launcher_lifecycle::AgentCalled& news) { starters_.agent_called(news.node); }
    void perform(const launcher_lifecycle::CancelStarters& /*order*/) { starters_.cancel_pending(); }
    void perform(const launcher_lifecycle::Leave& /*order*/) { exit_.leave(); }
    void perform(const Note& note) { console_->say(note.text); }
    void perform(const RollCall& count) { console_->show_count(count.text, count.fleeting); }
    void perform(const InputWanted& /*wish*/) { stdin_reader_.request(); }
    void perform(const AttachReply& reply) { control_.pass_on(reply); }

    void perform(const RankStatus& status) {
        if (status.id == report_query_id) exit_.keep_history(status.history);
        control_.pass_on(exit_.with_earlier_runs(status));
    }

    void perform(const RanksRun& /*news*/) {
        if (on_running_) on_running_();
    }

    void perform(const GpuUse& use) {
        if (on_gpus_taken_) on_gpus_taken_(use);
        if (!use.granted.empty() || plan_.left_gpu_host.empty() || plan_.spec.verbosity < 0) return;
        console_->say(
            fmt::format("warning: this job has left {0} to another, and {1} has no GPU for it; if it needs one, add "
                        "--exclude {1}",
                        plan_.left_gpu_host, plan_.hosts.at(static_cast<std::size_t>(use.node)).name));
    }

    void perform(const launcher_lifecycle::Admit& order) {
        Launch launch = orders_.launch(order.node, order.join_timeout);
        launch.phases = {{"start_agent", (Clock::now() - started_) / 1us}};
        if (order.returning) launch.spec.node_rank.reset();
        launch.spec.job_has_begun = order.job_has_begun;
        links_.send(order.link, launch);
    }

    void perform(const launcher_lifecycle::Relay& order) {
        if (caller_) caller_->pass_request(order.link, order.request);
    }

    void perform(const launcher_lifecycle::RemoveTicket& /*order*/) {
        if (ticket_file_) ticket_file_->remove();
    }

    void perform(const launcher_lifecycle::Announce& order) {
        exit_.keep_history(daemon_.daemon().history());  // No agent may be left to pass it on.
        const Verdict verdict = time_limit_ ? time_limit_->conclude(order.verdict) : order.verdict;
        exit_.announce(plan_.spec.job_id, verdict, lifecycle_.progress(), ExitSequence::Verbosity::whole);
        starters_.end_disposable();
    }

    void perform(const launcher_lifecycle::TerminateStarters& /*order*/) {
        starters_.signal_all(SIGTERM);
        starters_.signal_all(SIGCONT);
    }

    const Plan& plan_;
    TimePoint started_;
    AgentOrders orders_;
    Key key_;
    LauncherLifecycle lifecycle_;
    EventLoop loop_;
    DeadlineClock clock_{loop_, plan_.spec.heartbeat_timeout,
                         [this](Duration pause, TimePoint) { lifecycle_.postpone(pause); }};
    Callback on_running_;
    std::function<void(const GpuUse&)> on_gpus_taken_;
    std::unique_ptr<JobConsole> console_;
    ExitSequence exit_;
    JobSignals signals_;
    StdinReader stdin_reader_;
    EmbeddedDaemon daemon_;
    AgentLinks links_;
    std::optional<LoginSupplies> login_supplies_;
    StarterPool starters_;
    ControlPort control_;
    std::optional<TicketFile> ticket_file_;
    std::optional<CallerRelay> caller_;
    std::optional<TimeLimitWatch> time_limit_;
};

}  // namespace

int run_fan_out(const Plan& plan, const Options& options, const Environment& environment, ReportFiles files,
                FollowedLimit* limit) {
    hold_job_signals(plan.spec.stop_signals);
    StartupWatchdog watchdog{plan.spec.stop_signals};
    FanOut fan_out{plan, options, environment, std::move(files), limit};
    watchdog.cancel();
    return fan_out.run();
}

}  // namespace dlaunch
