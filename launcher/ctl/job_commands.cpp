#include "launcher/ctl/job_commands.hpp"

#include <algorithm>
#include <functional>
#include <thread>

#include "common/failure.hpp"
#include "common/json.hpp"
#include "launcher/ctl/history_command.hpp"
#include "launcher/ctl/job_choice.hpp"
#include "launcher/ctl/job_views.hpp"

namespace dlaunch {
namespace {

std::vector<LiveJob> find_at_daemon(const JobCommand& command, const DaemonAddress& daemon) {
    std::vector<LiveJob> jobs = LiveJob::find_at(daemon, command.user);
    if (!command.user.empty())
        std::erase_if(jobs, [&](const LiveJob& job) { return job.summary().user != command.user; });
    if (command_acts(command.name)) {
        // An administrator acts on another's job only by its whole name.
        std::erase_if(jobs, [&](const LiveJob& job) {
            return job.summary().user != daemon.user() && !job.is_named(command.job);
        });
    }
    return jobs;
}

std::string list_jobs(const JobCommand& command, const std::optional<DaemonAddress>& daemon) {
    std::vector<LiveJob> jobs = daemon ? find_at_daemon(command, *daemon) : LiveJob::find_here();
    if (command.all && !daemon) LiveJob::add_logs(jobs);
    if (!command.all) std::erase_if(jobs, std::mem_fn(&LiveJob::has_ended));
    return command.json ? jobs_as_json(jobs) : jobs_as_text(jobs, daemon.has_value());
}

/// A detached job's dlaunch writes the outcome just after it has closed its control port. The next command is to see
/// it.
void await_outcome(int pid) {
    const TimePoint deadline = Clock::now() + 30s;
    for (const KeptLog& log : list_kept_logs(kept_logs_folder(current_environment()))) {
        if (!log.running || log.header.pid != pid || log.header.host != this_host()) continue;
        const auto reader = JobLogReader::open(log.path);
        while (reader && reader->is_being_written() && Clock::now() < deadline) std::this_thread::sleep_for(10ms);
    }
}

std::string stop_job(LiveJob& job, bool kill) {
    const JobSummary& summary = job.summary();
    if (job.has_ended()) {
        throw Failure{no_such_job, fmt::format("job {} has already {}", quote(summary.job_id),
                                               summary.state == "lost" ? "ended" : printable(summary.state))};
    }
    job.stop(kill);
    if (summary.detached_on == this_host()) await_outcome(job.pid());
    return fmt::format("stopped job {}{}({})\n", printable(summary.job_id), summary.job_id.empty() ? "" : " ",
                       printable(job.handle()));
}

std::string intervene_in(LiveJob& job, const JobCommand& command) {
    const Intervention wish{command.host.empty() ? std::nullopt : std::optional{truncated(command.host, 1000)}};
    const std::optional<InterventionReply> reply =
        job.has_ended() ? InterventionReply{.text = "it has ended"} : job.ask({.intervention = wish}).intervention;
    if (!reply) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("{} goes on as before: its dlaunch or its rendezvousd is of an older release, which "
                                  "has no `{}`; upgrade them for the next job",
                                  job.title(), command.name)};
    }
    const std::string text = printable(reply->text, 2000);
    if (!reply->accepted) throw Failure{1, fmt::format("{} refuses: {}", job.title(), text)};
    return fmt::format("{} is {}\n", job.title(), text);
}

/// `status` or `stacks`, for each role that still runs.
std::string show_roles(const LiveJob& job, const JobCommand& command) {
    const bool wants_stacks = command.name == "stacks";
    const RankStatus own{.state = job.summary().state};
    std::string text = wants_stacks ? "" : status_as_text(job, own);
    Json json = Json::parse(wants_stacks ? stacks_as_json(job, own) : status_as_json(job, own));
    json["roles"] = Json::object();
    for (LiveJob& role : find_roles(job)) {
        const std::string name = role.summary().job_id.substr(job.summary().job_id.size() + 1);
        const RankStatus status = role.ask({.depth = wants_stacks ? Depth::stacks : Depth::states});
        text += fmt::format("{}{}", text.empty() ? "" : "\n",
                            wants_stacks ? fmt::format("role {}:\n{}", printable(name), stacks_as_text(status))
                                         : status_as_text(role, status));
        const Json& part = json["roles"][name] =
            Json::parse(wants_stacks ? stacks_as_json(role, status) : status_as_json(role, status));
        for (const char* list : {"ranks", "findings", "groups", "evidence"}) {
            for (Json item : part.value(list, Json::array())) {
                item["role"] = name;
                json[list].push_back(std::move(item));
            }
        }
    }
    if (text.empty()) text = fmt::format("no role of {} runs; it is {}\n", job.title(), printable(own.state));
    return command.json ? as_document(json) : text;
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
    if (command.name == "jobs") return list_jobs(command, daemon);
    const auto choose = [&](LiveJob (*choose_here)(const std::string&)) {
        return daemon ? choose_job(find_at_daemon(command, *daemon), command.job, daemon) : choose_here(command.job);
    };
    if (command.name == "history") {
        return show_history(command, [&] {
            LiveJob job = choose(choose_job_for_history);
            refuse_whole_job(job, command.name);
            return job;
        });
    }
    LiveJob job = choose(choose_job_here);
    if (command_acts(command.name)) job = whole_job_of(std::move(job));
    if (command.name == "stop") return stop_job(job, command.kill);
    if (command_acts(command.name)) return intervene_in(job, command);
    if (has_roles(job)) return show_roles(job, command);
    const RankStatus status = job.ask({.depth = command.name == "status" ? Depth::states : Depth::stacks});
    if (command.name == "status") return command.json ? status_as_json(job, status) : status_as_text(job, status);
    return command.json ? stacks_as_json(job, status) : stacks_as_text(status);
}

}  // namespace dlaunch
