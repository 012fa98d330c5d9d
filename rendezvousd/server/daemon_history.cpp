// What a standing daemon remembers of its jobs: on the disk, and after their end.

#include "common/protocol/control_messages.hpp"
#include "rendezvousd/server/daemon.hpp"

namespace dlaunch {
namespace {

/// By then the agents have heard the verdict, and their seats are of no more use.
constexpr Duration settling = 1min;

}  // namespace

void Daemon::set_limits(std::size_t most_jobs, Duration keep_finished) {
    most_jobs_ = most_jobs;
    keep_finished_ = keep_finished;
    std::vector<JobRef> finished;
    for (const auto& [serial, hosted] : jobs_) {
        if (hosted->ended_ms != 0) finished.push_back(hosted);
    }
    for (const JobRef& hosted : finished) {
        if (jobs_.contains(hosted->serial)) retire(hosted);
    }
}

void Daemon::save(const JobRef& hosted) const {
    if (options_.journal == nullptr) return;
    options_.journal->mark({JournalEntry::Kind::job, hosted->user, std::to_string(hosted->serial)}, [hosted] {
        return encode_record(HostedJobRecord{hosted->id, hosted->started_ms, hosted->ended_ms, hosted->job.record()});
    });
}

void Daemon::when_saved(Callback callback) const {
    if (options_.journal != nullptr) {
        options_.journal->when_saved(std::move(callback));
    } else {
        callback();
    }
}

bool Daemon::restore(const JournalEntry& entry) {
    if (entry.kind == JournalEntry::Kind::last_job) {
        last_serial_ = std::max(last_serial_, parse_integer(entry.bytes.value_or("")).value_or(0));
        return true;
    }
    const auto record = decode_record<HostedJobRecord>(entry.bytes.value_or(""));
    const auto serial = parse_integer(entry.name);
    if (!record || !serial || (!record->job.verdict && !find_flaw(record->job.terms).empty())) return false;
    const JobRef hosted = host(*serial, entry.user, record->id, Job{record->job, Clock::now()});
    hosted->started_ms = record->started_ms;
    hosted->ended_ms = record->ended_ms;
    if (hosted->ended_ms != 0) {
        retire(hosted);
    } else {
        settle(hosted);
    }
    return true;
}

void Daemon::retire(const JobRef& hosted) {
    hosted->timer.cancel();
    if (!standing()) return;
    for (const LinkId id : std::exchange(hosted->stoppers, {})) {
        when_saved([this, id] {
            if (connections_.contains(id)) connections_.at(id).link->send(encode_control(EndOfSummaries{}));
        });
    }
    UsersJobs& own = users_[hosted->user];
    own.live.erase(hosted->serial);
    own.finished.insert(hosted->serial);

    const Duration age{std::max<std::int64_t>(wall_clock_ms() - hosted->ended_ms, 0)};
    const TimePoint expiry = Clock::now() + keep_finished_ - std::min(age, keep_finished_);
    hosted->timer.at(std::min(expiry, Clock::now() + settling), [this, expiry, job = hosted.get()] {
        job->job = Job{job->job.record(), Clock::now()};
        job->timer.at(expiry, [this, serial = job->serial] { forget(serial); });
    });
    while (own.finished.size() > most_jobs_) forget(*own.finished.begin());
}

void Daemon::forget(Serial serial) {
    const JobRef hosted = jobs_.extract(serial).mapped();
    hosted->timer.cancel();
    UsersJobs& own = users_[hosted->user];
    own.finished.erase(serial);
    if (const auto latest = own.by_id.find(hosted->id); latest != own.by_id.end() && latest->second == serial)
        own.by_id.erase(latest);
    if (options_.journal == nullptr) return;
    options_.journal->mark({JournalEntry::Kind::job, hosted->user, std::to_string(serial)},
                           [] { return std::nullopt; });
    // Or its number could be given again.
    options_.journal->mark({JournalEntry::Kind::last_job}, [this] { return std::to_string(last_serial_); });
}

}  // namespace dlaunch
