#include "launcher/roles/role_supervisor.hpp"

#include <algorithm>
#include <csignal>
#include <set>

#include "agent/process/job_signals.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "agent/report/exit_sequence.hpp"
#include "agent/report/known_history.hpp"
#include "agent/time_limit/time_limit_watch.hpp"
#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "common/overloaded.hpp"
#include "launcher/roles/role_lifecycle.hpp"
#include "launcher/roles/role_process.hpp"
#include "launcher/roles/role_settlement.hpp"
#include "launcher/roles/role_views.hpp"

namespace dlaunch {
namespace {

/// What the report says of the roles. It is filled in before the thread that writes the report starts.
struct RolesEnding {
    std::vector<RoleSummary> roles;
    std::string failed_role;
};

ReportFiles with_roles(ReportFiles files, std::shared_ptr<const RolesEnding> ending) {
    files.extend_report = [ending = std::move(ending)](const std::string& report) {
        return add_roles_to_report(report, ending->roles, ending->failed_role);
    };
    return files;
}

RoleLifecycle lifecycle_for(const RolesPlan& plan) {
    std::vector<RoleLifecycle::Role> roles;
    roles.reserve(plan.roles.size());
    for (const PlannedRole& role : plan.roles)
        roles.push_back({role.name, role.service, role.options.spec.recovery.no_restart_on});
    return {std::move(roles), plan.whole.spec.max_restarts};
}

/// Feeds a RoleLifecycle with events and carries out its actions.
class RoleSupervisor {
public:
    RoleSupervisor(RolesPlan plan, const Environment& environment, ReportFiles files, FollowedLimit* limit)
        : plan_{std::move(plan)},
          spec_{plan_.whole.spec},
          environment_{environment},
          lifecycle_{lifecycle_for(plan_)},
          on_running_{files.observer.running},
          console_{files.observer.open_console(loop_, [this](const StopRequest& request) { stop(request); })},
          exit_{loop_, *console_, spec_.shutdown_timeout, with_roles(std::move(files), ending_)},
          signals_{loop_, [this](const StopRequest& request) { stop(request); },
                   [this](const SignalRanks& order) { signal_ranks(order); }, spec_.stop_signals},
          exits_{loop_, {SIGCHLD}, [this](ReceivedSignal) { for_each_process(&RoleProcess::check_exit); }},
          control_{loop_, spec_, std::string{supervisor_of_roles}, random_hex(8), control_handlers()},
          wake_{loop_},
          runs_(plan_.roles.size()) {
        console_->on_drained([this] { pace_output(); });
        if (limit != nullptr) time_limit_.emplace(loop_, *limit, time_limit_handlers());
        const PlannedRole survey = plan_node_survey(plan_);
        survey_.emplace(loop_, survey, survey.plan.spec, environment_,
                        RoleProcess::Handlers{[this](const RoleMessage& message) { receive_from_survey(message); },
                                              [this](const RoleOutcome& outcome) { survey_ended(outcome.verdict); }});
    }

    int run() {
        loop_.run();
        return exit_.exit_code();
    }

private:
    /// One role's part in the latest attempt.
    struct Run {
        std::unique_ptr<RoleProcess> process;
        /// The console tells ranks apart by number, so each role's follow on from the last one's.
        int first_rank = 0;
        bool ranks_run = false;
        std::optional<RoleOutcome> outcome;
    };

    void for_each_process(const std::function<void(RoleProcess&)>& call) {
        if (survey_) call(*survey_);
        for (const Run& run : runs_) {
            if (run.process) call(*run.process);
        }
    }

    // Events.

    ControlPort::Handlers control_handlers() {
        return {.describe =
                    [this](JobSummary& summary) {
                        summary.state = lifecycle_.state();
                        summary.progress = progress();
                    },
                .ask = [this](const Query& query) { return intervene(query); },
                .stop = [this](const StopRequest& request) { stop(request); }};
    }

    TimeLimitWatch::Handlers time_limit_handlers() {
        return {.describe = control_handlers().describe,
                .signal_ranks = [this](const SignalRanks& order) { signal_ranks(order); },
                .stop = [this](const StopRequest& request) { stop(request); },
                .say = [this](const std::string& line) { console_->say(line); }};
    }

    /// dlaunchctl asks the roles themselves about their ranks.
    bool intervene(const Query& query) {
        if (!query.intervention) return false;
        InterventionReply reply{.text = "a job with roles keeps its nodes"};
        if (!query.intervention->evict) {
            reply.accepted = lifecycle_.restart_requested(query.intervention->from, Clock::now());
            reply.text = reply.accepted ? "restarting all of its roles" : fmt::format("it is {}", lifecycle_.state());
        }
        control_.pass_on(RankStatus{.id = query.id, .state = std::string{lifecycle_.state()}, .intervention = reply});
        act();
        return true;
    }

    void stop(const StopRequest& request) {
        exit_.told_to_stop(request);
        lifecycle_.stop_requested(request, Clock::now());
        if (survey_) survey_->stop(request);
        act();
    }

    void signal_ranks(const SignalRanks& order) {
        for (const Run& run : runs_) {
            if (run.process) run.process->signal_ranks(order);
        }
    }

    void receive_from_survey(const RoleMessage& message) {
        const auto* output = std::get_if<Output>(&message);
        if (output != nullptr && output->channel == Channel::output) {
            survey_output_[output->rank] += output->bytes;
        } else {
            show(message, "", 0);
        }
    }

    void survey_ended(const Verdict& verdict) {
        survey_.reset();
        std::optional<Verdict> failure;
        try {
            if (verdict.exit_code != 0) throw Failure{verdict.exit_code, verdict.reason};
            settle_roles(read_descriptions(), plan_);
            for (const PlannedRole& role : plan_.roles) {
                if (spec_.verbosity > 0)
                    console_->say(fmt::format("role {}: {}", role.name, describe_role_nodes(role)));
            }
        } catch (const Failure& error) {
            failure = Verdict{error.code(), error.what()};
        }
        lifecycle_.survey_ended(failure, Clock::now());
        act();
    }

    std::vector<NodeDescription> read_descriptions() {
        std::vector<NodeDescription> nodes;
        for (const Host& host : plan_.hosts) {
            const std::string& text = survey_output_[static_cast<int>(nodes.size())];
            auto node = parse_description(text);
            if (!node || node->addresses.empty() || node->ports.size() != plan_.roles.size()) {
                throw Failure{exit_code::cannot_run,
                              fmt::format("dlaunch on {} did not describe its node, but printed {}; check what -x and "
                                          "--env-file set",
                                          printable(host.name), quote(text))};
            }
            if (ports_.empty() && node->identity == identify_this_machine())
                ports_ = claim_ports_for(*node, static_cast<int>(plan_.roles.size()));
            nodes.push_back(std::move(*node));
        }
        return nodes;
    }

    void receive(std::size_t role, const RoleMessage& message) {
        show(message, fmt::format("role {}: ", plan_.roles[role].name), runs_[role].first_rank);
        if (std::holds_alternative<RanksRun>(message)) count_running(role);
    }

    void count_running(std::size_t role) {
        runs_[role].ranks_run = true;
        if (on_running_ && std::ranges::all_of(runs_, &Run::ranks_run)) on_running_();
    }

    void show(const RoleMessage& message, const std::string& speaker, int first_rank) {
        std::visit(Overloaded{[&](const Output& output) {
                                  console_->write(first_rank + output.rank, output.channel, output.bytes,
                                                  output.prefix);
                                  pace_output();
                              },
                              [&](const Note& note) { console_->say(speaker + note.text); },
                              [&](const RollCall& count) {
                                  console_->show_count(count.text.empty() ? "" : speaker + count.text, count.fleeting);
                              },
                              [](const auto&) {}},
                   message);
    }

    /// The links are always read, so that a slow reader delays no verdict.
    void pace_output() {
        const HoldOutput hold{console_->congested(Channel::output), console_->congested(Channel::errors)};
        for_each_process([&](RoleProcess& process) { process.hold(hold); });
    }

    void role_ended(std::size_t role, RoleOutcome outcome) {
        runs_[role].process.reset();
        const TimePoint now = Clock::now();
        const Duration ending = outcome.began_to_end ? time_until(now, TimePoint{*outcome.began_to_end}) : 0ms;
        lifecycle_.role_ended(role, {outcome.verdict, outcome.progress.attempt >= 0, ending}, now);
        runs_[role].outcome = std::move(outcome);
        act();
    }

    // Actions.

    void act() {
        for (auto actions = lifecycle_.take_actions(); !actions.empty(); actions = lifecycle_.take_actions()) {
            for (const role_lifecycle::Action& action : actions)
                std::visit([this](const auto& order) { perform(order); }, action);
        }
        wake_.at(lifecycle_.next_deadline(), [this] {
            lifecycle_.advance_to(Clock::now());
            act();
        });
    }

    void perform(const role_lifecycle::StartRoles& /*order*/) {
        int first_rank = 0;
        for (std::size_t role = 0; role < runs_.size(); ++role) {
            Run& run = runs_[role] = {.first_rank = first_rank};
            first_rank += plan_.roles[role].world_size();
            try {
                run.process = std::make_unique<RoleProcess>(
                    loop_, plan_.roles[role], spec_for_attempt(plan_.roles[role]), environment_,
                    RoleProcess::Handlers{[this, role](const RoleMessage& message) { receive(role, message); },
                                          [this, role](RoleOutcome outcome) { role_ended(role, std::move(outcome)); }});
            } catch (const Failure& failure) {
                run.outcome = RoleOutcome{{failure.code(), failure.what()}};
                lifecycle_.role_ended(role, {run.outcome->verdict, false}, Clock::now());
            }
        }
    }

    [[nodiscard]] AgentSpec spec_for_attempt(const PlannedRole& role) const {
        AgentSpec spec = role.plan.spec;
        spec.detached = spec_.detached;
        spec.claim_id = spec_.claim_id;
        extend(spec.role_variables, {fmt::format("DLAUNCH_ATTEMPT={}", lifecycle_.attempt()),
                                     fmt::format("TORCHELASTIC_RESTART_COUNT={}", lifecycle_.restarts()),
                                     fmt::format("TORCHELASTIC_MAX_RESTARTS={}", spec_.max_restarts)});
        return spec;
    }

    void perform(const role_lifecycle::StopRole& order) {
        if (const auto& process = runs_[order.role].process) process->stop(order.request);
    }

    void perform(const Note& note) {
        if (spec_.verbosity >= 0) console_->say(note.text);
    }

    /// The job's history has, for each attempt, that of the role that failed, or else of the first that is no service.
    void perform(const role_lifecycle::EndAttempt& end) {
        ending_->failed_role = end.failed_role ? plan_.roles[*end.failed_role].name : "";
        const auto first_worker = std::ranges::find(plan_.roles, false, &PlannedRole::service) - plan_.roles.begin();
        leading_ = runs_[end.failed_role.value_or(first_worker)].outcome.value_or(RoleOutcome{});
        JobHistory history = leading_.history;
        if (history.attempts.empty()) return;
        AttemptEntry& attempt = history.attempts.back();
        set_outcome(attempt, end.verdict);
        attempt.nodes = progress().nodes;
        attempt.world_size = progress().world_size;
        history_ = join_runs(std::move(history_), std::move(history));
    }

    void perform(const role_lifecycle::Finish& finish) {
        for (std::size_t index = 0; index < runs_.size(); ++index) {
            const PlannedRole& role = plan_.roles[index];
            RoleSummary& summary = ending_->roles.emplace_back(
                RoleSummary{role.name, role.service, role.nodes, std::string{lifecycle_.outcome_of(index)}});
            if (const auto& outcome = runs_[index].outcome) {
                summary.verdict = lifecycle_.verdict_of(index);
                summary.logs = outcome->progress.logs;
            }
        }
        // A short job may have stopped a service before that ran, and --detach has yet to print the id.
        if (on_running_ && finish.verdict.exit_code == 0) on_running_();
        if (!history_.attempts.empty()) exit_.keep_history(history_);
        const Verdict verdict = time_limit_ ? time_limit_->conclude(finish.verdict) : finish.verdict;
        exit_.announce(spec_.job_id, verdict, progress(), ExitSequence::Verbosity::whole);
        exit_.leave();
    }

    [[nodiscard]] Progress progress() const {
        Progress progress{.attempt = lifecycle_.attempt(),
                          .restarts = lifecycle_.restarts(),
                          .phases = leading_.progress.phases,
                          .logs = leading_.progress.logs};
        std::set<std::string_view> hosts;
        for (const PlannedRole& role : plan_.roles) {
            progress.world_size += role.world_size();
            for (const RoleNode& node : role.nodes) hosts.insert(node.host);
        }
        progress.nodes = static_cast<int>(hosts.size());
        return progress;
    }

    RolesPlan plan_;
    const AgentSpec& spec_;
    const Environment& environment_;
    RoleLifecycle lifecycle_;
    std::shared_ptr<RolesEnding> ending_ = std::make_shared<RolesEnding>();
    /// Of the latest attempt that has ended.
    RoleOutcome leading_;
    JobHistory history_;
    EventLoop loop_;
    Callback on_running_;
    std::unique_ptr<JobConsole> console_;
    ExitSequence exit_;
    JobSignals signals_;
    SignalWatch exits_;
    ControlPort control_;
    Timer wake_;
    std::optional<TimeLimitWatch> time_limit_;
    std::optional<RoleProcess> survey_;
    /// By node.
    std::map<int, std::string> survey_output_;
    /// Those of the stores on this machine, which are closed before and between attempts.
    std::vector<QuietPort> ports_;
    std::vector<Run> runs_;
};

}  // namespace

int supervise_roles(RolesPlan plan, const Environment& environment, ReportFiles files, FollowedLimit* limit) {
    hold_job_signals(plan.whole.spec.stop_signals);
    default_signal(SIGCHLD);  // If it came ignored, the kernel would discard it.
    return RoleSupervisor{std::move(plan), environment, std::move(files), limit}.run();
}

}  // namespace dlaunch
