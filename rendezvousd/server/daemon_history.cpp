// What a standing daemon remembers of its jobs: on the disk, and after their end.

#include <algorithm>

#include "common/protocol/control_messages.hpp"
#include "rendezvousd/server/daemon.hpp"

namespace dlaunch {
namespace {

/// How long after its end a job is cut down to its header. By then the agents have heard the verdict.
constexpr Duration compact_after = 1min;

Duration age_of(std::int64_t wall_ms) {
    return Duration{wall_clock_ms() - std::clamp<std::int64_t>(wall_ms, 0, wall_clock_ms())};
}

}  // namespace

void Daemon::set_limits(std::size_t most_jobs, std::size_t most_job_bytes, Duration keep_finished) {
    most_job_bytes_ = most_job_bytes;
    most_jobs_ = most_jobs;
    keep_finished_ = keep_finished;
    std::vector<JobRef> finished;
    for (const auto& [serial, hosted] : jobs_) {
        if (hosted->label.ended_ms != 0) finished.push_back(hosted);
    }
    for (const JobRef& hosted : finished) {
        if (jobs_.contains(hosted->label.serial)) retire(hosted);
    }
}

Duration Daemon::wall_offset() {
    return Duration{wall_clock_ms()} - std::chrono::floor<Duration>(Clock::now().time_since_epoch());
}

std::optional<JobHistory> Daemon::history() const {
    return jobs_.empty() ? std::nullopt : jobs_.begin()->second->job.history(Clock::now());
}

std::map<std::string, JobFigures> Daemon::figures() const {
    std::map<std::string, JobFigures> by_user;
    for (const auto& [name, own] : users_) {
        JobFigures& figures = by_user[name] = {.counts = own.counts};
        for (const JobSerial serial : own.live) figures.add_live(jobs_.at(serial)->job, Clock::now());
    }
    return by_user;
}

void Daemon::save(const JobRef& hosted) const {
    if (options_.journal == nullptr) return;
    std::optional<JobChanges> changes = hosted->job.take_changes();
    if (!changes) return;
    for (JournalEntry& entry : entries_to_save(hosted->label, std::move(*changes)))
        options_.journal->put(std::move(entry));
}

void Daemon::when_saved(Callback callback) const {
    if (options_.journal != nullptr) {
        options_.journal->when_saved(std::move(callback));
    } else {
        callback();
    }
}

void Daemon::restore(const std::vector<LoadedJob>& jobs, JobSerial last_serial) {
    last_serial_ = last_serial;
    for (const auto& [label, saved] : jobs) {
        const JobRef hosted = host(label, Job{saved, Clock::now(), wall_offset()});
        index_by_launch(*hosted);
        hosted->memory = JobMemory{saved};
        count_memory(*hosted);
        if (label.round_formed_ms != 0) hosted->last_round_formed = Clock::now() - age_of(label.round_formed_ms);
        if (label.ended_ms != 0) {
            retire(hosted);
        } else {
            users_[label.user].counts -= counts_of(hosted->job, Clock::now());
            settle(hosted);
        }
    }
}

void Daemon::retire(const JobRef& hosted) {
    hosted->timer.cancel();
    if (!standing()) return;
    for (const LinkId id : std::exchange(hosted->stoppers, {})) {
        when_saved([this, id] {
            if (connections_.contains(id)) connections_.at(id).link->send(encode_control(EndOfSummaries{}));
        });
    }
    UsersJobs& own = users_[hosted->label.user];
    own.live.erase(hosted->label.serial);
    own.finished.insert(hosted->label.serial);

    const Duration age = age_of(hosted->label.ended_ms);
    const TimePoint expiry = Clock::now() + keep_finished_ - std::min(age, keep_finished_);
    hosted->timer.at(std::min(expiry, Clock::now() + compact_after), [this, expiry, job = hosted.get()] {
        const SavedJob header{job->job.record()};
        job->job = Job{header, Clock::now()};
        job->memory = JobMemory{header};
        count_memory(*job);
        job->timer.at(expiry, [this, serial = job->label.serial] { forget(serial); });
    });
    while (own.finished.size() > most_jobs_) forget(*own.finished.begin());
}

void Daemon::count_memory(HostedJob& hosted) {
    if (!jobs_.contains(hosted.label.serial)) return;
    hosted.memory.review(hosted.job);
    std::size_t& total = users_[hosted.label.user].bytes;
    total -= std::exchange(hosted.counted_bytes, hosted.memory.bytes());
    total += hosted.counted_bytes;
}

bool Daemon::make_room(const std::string& user) {
    const UsersJobs& own = users_[user];
    while (own.bytes >= most_job_bytes_ && !own.finished.empty()) forget(*own.finished.begin());
    return own.bytes < most_job_bytes_;
}

void Daemon::forget(JobSerial serial) {
    const JobRef hosted = jobs_.extract(serial).mapped();
    hosted->timer.cancel();
    UsersJobs& own = users_[hosted->label.user];
    own.live.erase(serial);
    own.finished.erase(serial);
    own.bytes -= std::exchange(hosted->counted_bytes, 0);
    own.by_launch.erase(hosted->job.launch());
    if (const auto latest = own.by_id.find(hosted->label.id); latest != own.by_id.end() && latest->second == serial)
        own.by_id.erase(latest);
    if (options_.journal == nullptr) return;
    options_.journal->put(entry_to_forget(hosted->label));
    // Without this, the job's number could be given again after a restart.
    options_.journal->put({JournalEntry::Kind::last_job, "", "", std::to_string(last_serial_)});
}

}  // namespace dlaunch
