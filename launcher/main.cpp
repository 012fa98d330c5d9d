#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>

#include "agent/launch_messages.hpp"
#include "agent/launched_agent.hpp"
#include "agent/mpi/pmix_server.hpp"
#include "agent/peer_agent.hpp"
#include "agent/ssh/sync_receiver.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/thread.hpp"
#include "common/version.hpp"
#include "launcher/detach/detach.hpp"
#include "launcher/detach/detach_checks.hpp"
#include "launcher/detach/kept_history.hpp"
#include "launcher/fan_out/fan_out.hpp"
#include "launcher/fan_out/node_claim.hpp"
#include "launcher/options/completion.hpp"
#include "launcher/options/setting_reader.hpp"
#include "launcher/plan/dry_run.hpp"
#include "launcher/plan/requeue.hpp"
#include "launcher/plan/store_secret.hpp"
#include "launcher/plan/sweep_plan.hpp"
#include "launcher/roles/role_main.hpp"
#include "launcher/roles/role_messages.hpp"
#include "launcher/roles/role_supervisor.hpp"
#include "launcher/roles/role_views.hpp"
#include "launcher/schedulers/task_exchange.hpp"

namespace dlaunch {
namespace {

int print(const std::string& text) { return write_all(STDOUT_FILENO, text) == 0 ? 0 : exit_code::cannot_run; }

/// Has the kernel send TERM when the parent ends.
void stop_with_parent(pid_t parent) {
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (::getppid() != parent)
        reject_input("--stop-with-parent {} is not dlaunch's parent on {}; has it ended already?", parent, this_host());
}

int run_planned_job(Plan& plan, const Options& options, const Environment& environment, ReportFiles files,
                    FollowedLimit* limit) {
    const ClaimedNodes nodes = claim_nodes(plan, options, environment, files);
    int code = 0;
    if (nodes.stopped) {
        code = nodes.stopped->exit_code;
        if (limit != nullptr) limit->verdict = nodes.stopped;
    } else if (plan.mode == Plan::Mode::fan_out) {
        code = run_fan_out(plan, options, environment, std::move(files), limit);
    } else {
        code = run_peer_agent(plan.spec, environment, std::move(files), limit);
    }
    return limit != nullptr ? requeue_if_cut_short(*limit, plan, environment, code) : code;
}

/// Fails now on what would otherwise go wrong during the job, or after it.
void prepare_process(const Options& options, const LaunchContext& context, ReportFiles& files) {
    if (options.parent) stop_with_parent(*options.parent);
    files.report = options.report;
    files.check();
    if (options.detach) refuse_futile_detach(context);
}

/// Runs a plan's job, in the background if the options say so.
int start(const Options& options, const Environment& environment, Plan& plan, ReportFiles& files,
          const std::function<int(FollowedLimit*)>& run_job) {
    take_part_in_sweep(environment, plan);
    std::optional<FollowedLimit> followed = follow_time_limit(options.time_limit, environment, plan);
    for (const std::string& warning : plan.warnings) {
        if (plan.spec.verbosity >= 0) Log{"dlaunch"}.warn(warning);
    }
    if (followed) keep_history_across_requeues(*followed, environment, files);
    const auto run_observed = [&](JobObserver observer) {
        files.observer = std::move(observer);
        return run_job(followed ? &*followed : nullptr);
    };
    return options.detach ? detach(options, plan.spec, environment, run_observed) : run_observed({});
}

int run_roles(const CommandLine& line, const LaunchContext& context, ReportFiles files) {
    const Environment& environment = context.environment;
    RolesPlan plan = plan_roles(line, context);
    if (plan.options.dry_run != Options::DryRun::no) return print(dry_run_of_roles(plan, environment));
    prepare_process(plan.options, context, files);
    return start(plan.options, environment, plan.whole, files, [&](FollowedLimit* limit) {
        const int code = supervise_roles(plan, environment, std::move(files), limit);
        return limit != nullptr ? requeue_if_cut_short(*limit, plan.whole, environment, code) : code;
    });
}

/// Runs dlaunch as a part of another dlaunch's job, if the first argument is one of the hidden ones.
std::optional<int> run_as_helper(const std::vector<std::string>& arguments) {
    const std::string_view first = arguments.empty() ? std::string_view{} : arguments.front();
    if (first == pmix_server_flag) return run_pmix_server();
    if (first == role_process_flag) return run_role_process();
    if (first == describe_node_flag) {
        const int ports = to_number({arguments.back(), std::string{first}}, 1, 1000);
        return print(description_as_json(describe_this_node(current_environment(), ports)));
    }
    if (first != agent_flag && first != syncing_agent_flag) return std::nullopt;
    if (first == syncing_agent_flag) receive_code();
    return run_launched_agent({arguments.begin() + 1, arguments.end()});
}

int run(const std::vector<std::string>& arguments) {
    ensure_standard_streams();
    if (const auto code = run_as_helper(arguments)) return *code;

    LaunchContext context = read_launch_context();
    ReportFiles files{.error_file = lookup(context.environment, "TORCHELASTIC_ERROR_FILE").value_or("")};
    const CommandLine line = read_command_line(arguments, context.environment);
    if (line.settings.contains("help")) return print(help_text());
    if (line.settings.contains("version")) return print(fmt::format("dlaunch {}\n", version));

    if (const auto shell = line.settings.find("print-completion"); shell != line.settings.end())
        return print(completion_script(shell->second.back().value));

    if (!line.roles.empty()) return run_roles(line, context, std::move(files));

    const Options options = interpret(line, context.environment, starter_names());
    const std::string secret = find_job_secret(options, context.environment);
    if (options.dry_run != Options::DryRun::no) {
        const Plan plan = make_plan(options, context, nullptr);
        return print(options.dry_run == Options::DryRun::json ? plan_as_json(plan, options)
                                                              : plan_as_text(plan, options));
    }

    prepare_process(options, context, files);
    TaskExchange exchange{context.environment, options.spec.join_timeout};
    Plan plan = make_plan(options, context, [&](TaskGroup& tasks) { exchange.consult(tasks); });
    if (!secret.empty()) plan.spec.rendezvous.secret = secret;
    if (plan.spec.store_tls) choose_store_secret(options, context.environment, plan);
    return start(options, context.environment, plan, files, [&](FollowedLimit* limit) {
        return run_planned_job(plan, options, context.environment, std::move(files), limit);
    });
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    const int code = dlaunch::run_reporting_failure("dlaunch", [&] { return dlaunch::run({argv + 1, argv + argc}); });
    if (dlaunch::has_detached_work()) ::_exit(code);
    return code;
}
