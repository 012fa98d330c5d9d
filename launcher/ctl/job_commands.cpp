#include "launcher/ctl/job_commands.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "launcher/ctl/job_views.hpp"

namespace dlaunch {
namespace {

constexpr int no_such_job = 1;

bool has_ended(const LiveJob& job) { return job.summary().verdict.has_value(); }

LiveJob choose(std::vector<LiveJob> jobs, const std::string& name, const std::optional<DaemonAddress>& daemon) {
    const bool exact = std::ranges::any_of(jobs, [&](const LiveJob& job) { return job.is_named(name); });
    std::erase_if(jobs, [&](const LiveJob& job) {
        return exact ? !job.is_named(name) : !job.summary().job_id.starts_with(name);
    });
    if (name.empty() || !std::ranges::all_of(jobs, has_ended)) std::erase_if(jobs, has_ended);
    if (jobs.empty()) {
        throw Failure{
            no_such_job,
            fmt::format("you have no job{}{}", name.empty() ? "" : " " + quote(name),
                        daemon ? fmt::format(" on {}; `jobs --all` lists those that have ended", daemon->name())
                               : fmt::format(" on {}; run this on one of the job's nodes, or where you started it",
                                             this_host()))};
    }
    // Of one user's runs under one id, the latest is meant.
    const auto is_rerun = [&](const LiveJob& job) {
        return has_ended(job) && job.summary().job_id == jobs.back().summary().job_id &&
               job.summary().user == jobs.back().summary().user;
    };
    if (jobs.size() > 1 && !std::ranges::all_of(jobs, is_rerun))
        reject_input("name one of these jobs, by its first or second column:\n{}",
                     trim(jobs_as_text(jobs, daemon.has_value())));
    return std::move(jobs.back());
}

}  // namespace

std::string run_job_command(const JobCommand& command, const DaemonFlags& flags) {
    const auto daemon = command.local ? std::nullopt : DaemonAddress::find(flags, current_environment());
    if (!daemon && !command.user.empty()) {
        reject_input(
            "--user is for the administrator of a standing daemon, and on {} you see only your own jobs; "
            "leave it out, or add --daemon",
            this_host());
    }
    std::vector<LiveJob> jobs = daemon ? LiveJob::find_at(*daemon, command.user) : LiveJob::find_here();
    if (!command.user.empty())
        std::erase_if(jobs, [&](const LiveJob& job) { return job.summary().user != command.user; });
    if (command.name == "jobs") {
        if (!command.all) std::erase_if(jobs, has_ended);
        return command.json ? jobs_as_json(jobs) : jobs_as_text(jobs, daemon.has_value());
    }

    if (command.name == "stop" && daemon) {
        // An administrator stops another's job only by its whole name.
        std::erase_if(jobs, [&](const LiveJob& job) {
            return job.summary().user != daemon->user() && !job.is_named(command.job);
        });
    }
    LiveJob job = choose(std::move(jobs), command.job, daemon);
    if (command.name == "stop") {
        if (has_ended(job))
            throw Failure{no_such_job, fmt::format("job {} has already {}", quote(job.summary().job_id),
                                                   printable(job.summary().state))};
        job.stop(command.kill);
        return fmt::format("stopped job {}{}({})\n", printable(job.summary().job_id),
                           job.summary().job_id.empty() ? "" : " ", printable(job.handle()));
    }
    const RankStatus status = job.ask(command.name == "status" ? Depth::states : Depth::stacks);
    if (command.name == "status") return command.json ? status_as_json(job, status) : status_as_text(job, status);
    return command.json ? stacks_as_json(job, status) : stacks_as_text(status);
}

}  // namespace dlaunch
