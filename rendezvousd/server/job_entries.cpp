#include "rendezvousd/server/job_entries.hpp"

#include <map>
#include <utility>

#include "common/failure.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

using EntryKind = JournalEntry::Kind;

template <class Record>
JournalEntry part_entry(EntryKind kind, const JobLabel& label, std::string_view part, std::optional<Record> record) {
    return {kind, label.user, fmt::format("{}/{}", label.serial, part),
            record ? std::optional{encode_record(std::move(*record))} : std::nullopt};
}

bool load_header(const JournalEntry& entry, std::map<JobSerial, LoadedJob>& jobs) {
    auto record = decode_job_record(entry.bytes.value_or(""));
    const auto serial = parse_integer(entry.name);
    if (!record || !serial) return false;
    const JobLabel label{
        *serial, entry.user, record->id, record->started_ms, record->ended_ms, record->round_formed_ms};
    return jobs.try_emplace(*serial, LoadedJob{label, {std::move(record->job)}}).second;
}

bool load_part(const JournalEntry& entry, std::map<JobSerial, LoadedJob>& jobs) {
    const std::size_t slash = entry.name.find('/');
    const auto job = jobs.find(parse_integer(entry.name.substr(0, slash)).value_or(-1));
    if (slash == std::string::npos || job == jobs.end() || job->second.label.user != entry.user) return false;
    SavedJob& saved = job->second.saved;
    const std::string part = entry.name.substr(slash + 1);
    if (entry.kind == EntryKind::former_member) {
        auto record = decode_former_record(entry.bytes.value_or(""));
        return record && saved.former.emplace(part, std::move(*record)).second;
    }
    auto record = decode_member_record(entry.bytes.value_or(""));
    const auto number = parse_integer(part);
    return record && number && saved.members.emplace(static_cast<int>(*number), std::move(*record)).second;
}

}  // namespace

std::vector<JournalEntry> entries_to_save(const JobLabel& label, JobChanges changes) {
    std::vector<JournalEntry> entries;
    entries.reserve(1 + changes.members.size() + changes.former.size());
    entries.push_back({EntryKind::job, label.user, std::to_string(label.serial),
                       encode_record(HostedJobRecord{label.id, label.started_ms, label.ended_ms,
                                                     std::move(changes.header), label.round_formed_ms})});
    for (auto& [number, record] : changes.members)
        entries.push_back(part_entry(EntryKind::member, label, std::to_string(number), std::move(record)));
    for (auto& [agent, record] : changes.former)
        entries.push_back(part_entry(EntryKind::former_member, label, agent, std::move(record)));
    return entries;
}

JournalEntry entry_to_forget(const JobLabel& label) {
    return {EntryKind::job, label.user, std::to_string(label.serial)};
}

bool is_part_of_job(JournalEntry::Kind kind) {
    return kind == EntryKind::job || kind == EntryKind::member || kind == EntryKind::former_member;
}

std::vector<LoadedJob> load_jobs(const std::vector<JournalEntry>& entries) {
    std::map<JobSerial, LoadedJob> by_serial;
    for (const JournalEntry& entry : entries) {
        if (entry.kind == EntryKind::job && !load_header(entry, by_serial)) reject_entry(entry);
    }
    for (const JournalEntry& entry : entries) {
        if (entry.kind != EntryKind::job && !load_part(entry, by_serial)) reject_entry(entry);
    }
    std::vector<LoadedJob> jobs;
    jobs.reserve(by_serial.size());
    for (auto& [serial, job] : by_serial) {
        if (!job.saved.is_whole()) {
            throw Failure{exit_code::cannot_run, fmt::format("the entries of job #{} of {} do not make a whole job",
                                                             serial, quote(job.label.user))};
        }
        jobs.push_back(std::move(job));
    }
    return jobs;
}

}  // namespace dlaunch
