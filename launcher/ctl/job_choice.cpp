#include "launcher/ctl/job_choice.hpp"

#include <algorithm>
#include <functional>

#include "common/failure.hpp"
#include "launcher/ctl/job_views.hpp"
#include "launcher/roles/role_messages.hpp"

namespace dlaunch {
namespace {

void drop_ended(std::vector<LiveJob>& jobs) { std::erase_if(jobs, std::mem_fn(&LiveJob::has_ended)); }

/// Drops the jobs that fail the test, unless all do.
void prefer(std::vector<LiveJob>& jobs, const std::function<bool(const LiveJob&)>& test) {
    if (std::ranges::any_of(jobs, test)) std::erase_if(jobs, std::not_fn(test));
}

bool fits_name(const LiveJob& job, const std::string& name) {
    return job.is_named(name) || job.summary().job_id.starts_with(name);
}

bool is_role_of(const LiveJob& role, const std::string& job_id) {
    return !has_roles(role) && role.summary().job_id.starts_with(job_id + '.');
}

/// Leaves out the roles of those jobs that are among them.
void drop_roles(std::vector<LiveJob>& jobs) {
    std::vector<std::string> ids;
    for (const LiveJob& job : jobs) {
        if (has_roles(job)) ids.push_back(job.summary().job_id);
    }
    for (const std::string& id : ids) std::erase_if(jobs, [&](const LiveJob& job) { return is_role_of(job, id); });
}

void keep_named(std::vector<LiveJob>& jobs, const std::string& name) {
    std::erase_if(jobs, [&](const LiveJob& job) { return !fits_name(job, name); });
    prefer(jobs, [&](const LiveJob& job) { return job.is_named(name); });
    drop_roles(jobs);
}

/// Peers that share a home have a log each. Of those that ran beside the latest, this host's is meant.
void prefer_own_peer(std::vector<LiveJob>& jobs) {
    if (jobs.empty() || !jobs.back().log()) return;
    const LogHeader latest = jobs.back().log().value_or(KeptLog{}).header;
    const auto has_its_id = [&](const LiveJob& job) { return job.summary().job_id == latest.job_id; };
    if (!std::ranges::all_of(jobs, has_its_id)) return;
    prefer(jobs, [&](const LiveJob& job) {
        const std::optional<KeptLog>& log = job.log();
        return job.pid() != 0 &&
               (!job.has_ended() || (log && log->outcome && log->outcome->ended_ms >= latest.started_ms) ||
                (log && log->header.started_ms == latest.started_ms));
    });
}

}  // namespace

LiveJob choose_job(std::vector<LiveJob> jobs, const std::string& name, const std::optional<DaemonAddress>& daemon) {
    keep_named(jobs, name);
    if (name.empty() || !std::ranges::all_of(jobs, &LiveJob::has_ended)) drop_ended(jobs);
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
        return job.has_ended() && job.summary().job_id == jobs.back().summary().job_id &&
               job.summary().user == jobs.back().summary().user;
    };
    if (jobs.size() > 1 && !std::ranges::all_of(jobs, is_rerun))
        reject_input("name one of these jobs, by its first or second column:\n{}",
                     trim(jobs_as_text(jobs, daemon.has_value())));
    return std::move(jobs.back());
}

LiveJob choose_job_here(const std::string& name) {
    std::vector<LiveJob> jobs = LiveJob::find_here();
    const auto is_meant = [&](const LiveJob& job) { return fits_name(job, name); };
    if (std::ranges::none_of(jobs, is_meant)) LiveJob::add_logs(jobs);
    return choose_job(std::move(jobs), name, std::nullopt);
}

LiveJob choose_job_for_history(const std::string& name) {
    std::vector<LiveJob> jobs = LiveJob::find_here();
    if (!name.empty() || !jobs.empty()) return choose_job_here(name);
    LiveJob::add_logs(jobs);
    return jobs.empty() ? choose_job({}, name, std::nullopt) : choose_job_for_logs(name);
}

LiveJob choose_job_for_logs(const std::string& name) {
    std::vector<LiveJob> jobs = LiveJob::find_here();
    LiveJob::add_logs(jobs);
    keep_named(jobs, name);
    // A log that has just been completed is not known as that of the job's last processes.
    prefer(jobs, [](const LiveJob& job) { return job.log() || job.summary().detached_on.empty(); });
    prefer(jobs, [&](const LiveJob& job) { return job.handle() == name; });
    if (name.empty()) prefer(jobs, [](const LiveJob& job) { return job.log().has_value(); });
    prefer(jobs, [](const LiveJob& job) { return !job.has_ended(); });
    if (jobs.empty()) {
        throw Failure{no_such_job,
                      fmt::format("you have no job{} on {}, and no log of one in {}; run this where you started it, "
                                  "with --detach. `dlaunchctl jobs --all` lists the logs",
                                  name.empty() ? "" : " " + quote(name), this_host(),
                                  quote(kept_logs_folder(current_environment()).native()))};
    }
    const std::string latest_id = jobs.back().summary().job_id;
    const bool means_latest = name.empty() && jobs.back().has_ended();
    if (means_latest) prefer(jobs, [&](const LiveJob& job) { return job.summary().job_id == latest_id; });
    prefer_own_peer(jobs);
    return means_latest ? std::move(jobs.back()) : choose_job(std::move(jobs), name, std::nullopt);
}

bool has_roles(const LiveJob& job) { return job.summary().role == supervisor_of_roles; }

std::vector<LiveJob> find_roles(const LiveJob& job) {
    std::vector<LiveJob> roles = LiveJob::find_here();
    std::erase_if(roles, [&](const LiveJob& other) { return !is_role_of(other, job.summary().job_id); });
    std::ranges::sort(roles, {}, [](const LiveJob& role) { return role.summary().job_id; });
    return roles;
}

LiveJob whole_job_of(LiveJob job) {
    if (job.pid() == 0 || !contains(job.summary().job_id, ".")) return job;
    for (LiveJob& other : LiveJob::find_here()) {
        if (has_roles(other) && is_role_of(job, other.summary().job_id)) return std::move(other);
    }
    return job;
}

void refuse_whole_job(const LiveJob& job, std::string_view command) {
    if (!has_roles(job) || job.has_ended()) return;
    std::vector<std::string> ids;
    for (const LiveJob& role : find_roles(job)) ids.push_back(printable(role.summary().job_id));
    reject_input("{} has roles, and `{}` takes one at a time; {}", job.title(), command,
                 ids.empty() ? "none runs just now" : "name one of " + list_some(ids));
}

}  // namespace dlaunch
