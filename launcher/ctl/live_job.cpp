#include "launcher/ctl/live_job.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "agent/evidence/process_status.hpp"
#include "agent/rendezvous/control_port.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {
namespace {

constexpr Duration greeting_wait = 3s;
constexpr Duration answer_timeout = 8s;
constexpr Duration stop_timeout = 10min;
/// How long to wait for one of several daemons to take the lead, which should take 10 s at most.
constexpr Duration leader_timeout = 20s;

/// The next message from `sender` that is not to be skipped. Throws a LinkError, or a Failure if it cannot be read.
ControlMessage receive_known(BlockingLink& link, const std::string& sender, TimePoint deadline) {
    std::string body = link.receive(deadline);
    while (is_later_control_message(body)) body = link.receive(deadline);
    if (auto message = decode_control(body)) return std::move(*message);
    throw Failure{
        exit_code::cannot_run,
        fmt::format("{} sent a message that dlaunchctl on {} does not know; use the dlaunchctl of its release", sender,
                    this_host())};
}

/// A control link to a daemon, and what that says first.
struct JobListing {
    std::shared_ptr<BlockingLink> link;
    std::vector<JobSummary> summaries;
    bool own_jobs_only = false;
};

/// Throws a LinkError.
JobListing read_job_listing(const DaemonAddress& daemon) {
    JobListing listing{std::make_shared<BlockingLink>(daemon.connect(Service::control, Clock::now() + answer_timeout))};
    while (true) {
        ControlMessage message = receive_known(*listing.link, daemon.name(), Clock::now() + answer_timeout);
        if (auto* summary = std::get_if<JobSummary>(&message)) listing.summaries.push_back(std::move(*summary));
        if (const auto* end = std::get_if<EndOfSummaries>(&message)) {
            listing.own_jobs_only = end->own_jobs_only;
            return listing;
        }
    }
}

JobListing list_jobs_at(const DaemonAddress& daemon) {
    const TimePoint start = Clock::now();
    for (bool told = false;; std::this_thread::sleep_for(250ms)) {
        try {
            return read_job_listing(daemon);
        } catch (const LinkError& error) {
            if (!daemon.fails_over() || error.kind == LinkError::Kind::refused ||
                Clock::now() >= start + leader_timeout)
                throw Failure{exit_code::cannot_run,
                              fmt::format("{} cannot use {}: {}", this_host(), daemon.name(), error.what())};
            if (Clock::now() > start + 2s && !std::exchange(told, true))
                Log{"dlaunchctl"}.say(fmt::format("waiting for {} ({})", daemon.name(), error.what()));
        }
    }
}

}  // namespace

std::vector<LiveJob> LiveJob::find_here() {
    const TimePoint deadline = Clock::now() + greeting_wait;
    std::vector<LiveJob> processes;
    for (ControlConnection& connection : connect_to_own_jobs()) {
        LiveJob job{std::make_shared<BlockingLink>(std::move(connection.socket)),
                    fmt::format("dlaunch (pid {}) on {}", connection.pid, this_host())};
        job.pid_ = connection.pid;
        job.job_tag_ = connection.job_tag;
        const bool suspended = state_of(job.pid_) == 'T';
        const auto message = job.receive(suspended ? Clock::now() : deadline);
        if (job.closed_) continue;
        const auto* summary = message ? std::get_if<JobSummary>(&*message) : nullptr;
        job.summary_ = summary != nullptr
                           ? *summary
                           : JobSummary{.role = connection.role, .state = suspended ? "suspended" : "not answering"};
        processes.push_back(std::move(job));
    }

    // Of one job's processes, its launcher knows the most, and one that is silent or a spare the least.
    std::ranges::sort(processes, {}, [](const LiveJob& job) {
        return std::tuple{job.summary_.role != "launcher", job.summary_.identity.empty(), job.summary_.state == "spare",
                          -job.summary_.age, job.pid_};
    });
    std::vector<LiveJob> jobs;
    for (LiveJob& process : processes) {
        const auto is_same = [&](const LiveJob& job) { return job.has_process(process); };
        if (const auto known = std::ranges::find_if(jobs, is_same); known != jobs.end()) {
            known->add_process(process);
        } else {
            jobs.push_back(std::move(process));
        }
    }
    std::ranges::sort(jobs, std::greater{}, [](const LiveJob& job) { return job.summary_.age; });
    return jobs;
}

bool LiveJob::has_process(const LiveJob& process) const {
    const std::string& identity = process.summary_.identity;
    // A process that has not answered has no identity, only the tag.
    if (!summary_.identity.empty() && !identity.empty()) return summary_.identity == identity;
    return !job_tag_.empty() && job_tag_ == process.job_tag_;
}

void LiveJob::add_process(const LiveJob& process) {
    other_pids_.push_back(process.pid_);
    if (!summary_.identity.empty() || process.summary_.identity.empty()) return;
    JobSummary told = process.summary_;
    told.role = summary_.role;
    told.state = summary_.state;
    summary_ = std::move(told);
}

std::vector<LiveJob> LiveJob::find_at(const DaemonAddress& daemon, const std::string& user) {
    JobListing listing = list_jobs_at(daemon);
    if (listing.own_jobs_only && !user.empty() && user != daemon.user()) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("{} shows the jobs of {} only to that user and to its administrators; leave out "
                                  "--user, or give an administrator's key with --secret-file",
                                  daemon.name(), quote(user))};
    }
    std::vector<LiveJob> jobs;
    for (JobSummary& summary : listing.summaries) {
        jobs.push_back({listing.link, daemon.name()});
        jobs.back().summary_ = std::move(summary);
        if (daemon.fails_over()) jobs.back().daemons_ = daemon;
    }
    return jobs;
}

LiveJob::LiveJob(KeptLog log) : pid_{log.header.host == this_host() ? log.header.pid : 0} {
    const LogHeader& header = log.header;
    summary_ = {.job_id = header.job_id,
                .program = header.program,
                .state = "running",
                .age = Duration{std::max<std::int64_t>(wall_clock_ms() - header.started_ms, 0)},
                .detached_on = header.host};
    if (!log.running) {
        summary_.state = describe_end(log.outcome);
        summary_.verdict = verdict_of(header, log.outcome);
        if (log.outcome) summary_.progress = log.outcome->progress;
    }
    log_ = std::move(log);
}

void LiveJob::add_logs(std::vector<LiveJob>& jobs) {
    for (KeptLog& log : list_kept_logs(kept_logs_folder(current_environment()))) {
        const LogHeader& header = log.header;
        const auto writes_it = [&](const LiveJob& job) {
            if (!log.running || job.log_) return false;
            // With a shared home, the log of a launcher is also seen on the nodes of its agents.
            if (header.host == this_host()) return job.pid_ == header.pid;
            return job.summary_.detached_on == header.host && job.summary_.job_id == header.job_id;
        };
        if (const auto known = std::ranges::find_if(jobs, writes_it); known != jobs.end()) {
            known->log_ = std::move(log);
        } else {
            jobs.push_back(LiveJob{std::move(log)});
        }
    }
    std::ranges::sort(jobs, std::greater{}, [](const LiveJob& job) { return job.summary_.age; });
}

std::vector<int> LiveJob::pids() const {
    std::vector<int> pids{pid_};
    pids.insert(pids.end(), other_pids_.begin(), other_pids_.end());
    return pids;
}

std::string LiveJob::handle() const {
    if (pid_ != 0) return std::to_string(pid_);
    return log_ ? fmt::format("{}:{}", log_->header.host, log_->header.pid) : '#' + summary_.identity;
}

std::string LiveJob::title() const {
    return "job " + (summary_.job_id.empty() ? printable(handle()) : quote(summary_.job_id));
}

void LiveJob::check_reachable() const {
    if (link_ || has_ended()) return;
    if (pid_ != 0) throw Failure{1, fmt::format("{} is starting or ending, or runs in another container", title())};
    throw Failure{1, fmt::format("{} was detached on {}; run this there", title(), printable(summary_.detached_on))};
}

bool LiveJob::is_named(const std::string& name) const {
    const auto is_pid = [&](int pid) { return std::to_string(pid) == name; };
    return !name.empty() && (summary_.job_id == name || handle() == name || std::ranges::any_of(other_pids_, is_pid));
}

void LiveJob::request(const ControlMessage& message) {
    try {
        link_->send(
            fmt::format("{}{}", pid_ == 0 ? encode_control(ChooseJob{summary_.identity}) : "", encode_control(message)),
            Clock::now() + answer_timeout);
    } catch (const LinkError&) {
        closed_ = true;
    }
}

bool LiveJob::repeat_at_next_leader(const ControlMessage& message) {
    if (!closed_ || !daemons_) return false;
    JobListing listing = list_jobs_at(*daemons_);
    if (std::ranges::count(listing.summaries, summary_.identity, &JobSummary::identity) == 0) return false;
    link_ = std::move(listing.link);
    closed_ = false;
    request(message);
    return true;
}

std::optional<ControlMessage> LiveJob::receive(TimePoint deadline) {
    try {
        return receive_known(*link_, holder_, deadline);
    } catch (const LinkError& error) {
        closed_ = error.kind != LinkError::Kind::timed_out;
        return std::nullopt;
    }
}

RankStatus LiveJob::ask(const Query& query) {
    check_reachable();
    if (!link_) return {.state = summary_.state};
    request(query);
    const Duration timeout = answer_timeout + (query.depth == Depth::states ? 0ms : hook_timeout + stack_timeout);
    const TimePoint last_try = Clock::now() + timeout + leader_timeout;
    // An intervention is not repeated, since the job would then restart twice.
    do {
        const TimePoint deadline = Clock::now() + timeout;
        RankStatus whole;
        while (auto message = receive(deadline)) {
            auto* part = std::get_if<RankStatus>(&*message);
            if (part == nullptr) continue;
            const bool last = part->last;
            merge_status(std::move(*part), whole);
            if (last) return whole;
        }
    } while (!query.intervention && Clock::now() < last_try && repeat_at_next_leader(query));
    if (closed_ && daemons_ && query.intervention) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("{} lost its leader before that had answered; see in `dlaunchctl history` whether "
                                  "it took effect",
                                  holder_)};
    }
    if (closed_) throw Failure{1, fmt::format("{} has just ended, or no longer has the job", holder_)};
    throw Failure{
        exit_code::deadline,
        fmt::format("{} does not answer; is it or its launcher suspended, or is nothing reading its output?", holder_)};
}

void LiveJob::stop(bool kill) {
    check_reachable();
    const StopRequest wish{.kill = kill};
    request(wish);
    if (pid_ != 0 && state_of(pid_) == 'T') ::kill(pid_, SIGCONT);
    for (const int pid : other_pids_) {
        if (state_of(pid) == 'T') ::kill(pid, SIGCONT);
    }
    const auto has_ended_within = [&](Duration timeout) {
        const TimePoint deadline = Clock::now() + timeout;
        do {
            while (const auto message = receive(deadline)) {
                if (std::holds_alternative<EndOfSummaries>(*message)) return true;
            }
        } while (repeat_at_next_leader(wish) && Clock::now() < deadline);
        if (closed_ && pid_ == 0)
            throw Failure{exit_code::cannot_run,
                          fmt::format("{} hung up before the job had ended; see `dlaunchctl jobs`", holder_)};
        return closed_;
    };
    if (has_ended_within(2s)) return;
    Log{"dlaunchctl"}.say(
        fmt::format("waiting for the ranks to end{}", kill ? "" : "; --kill skips their grace period"));
    if (!has_ended_within(stop_timeout))
        throw Failure{exit_code::deadline, fmt::format("{} still has the job; see its output", holder_)};
}

}  // namespace dlaunch
