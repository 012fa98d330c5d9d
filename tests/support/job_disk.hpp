#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "rendezvousd/job/job.hpp"
#include "rendezvousd/server/job_entries.hpp"

namespace dlaunch {

/// A stand-in for the database, which holds the real entries of one job.
class JobDisk {
public:
    /// Saves what has changed in the job, and returns the entries that this wrote or erased.
    std::vector<JournalEntry> save(Job& job) {
        std::optional<JobChanges> changes = job.take_changes();
        return changes ? write(entries_to_save({.serial = 1}, std::move(*changes))) : std::vector<JournalEntry>{};
    }

    std::vector<JournalEntry> write(std::vector<JournalEntry> batch) {
        for (const JournalEntry& entry : batch) {
            entries_.erase({entry.kind, entry.name});
            if (entry.bytes) entries_.emplace(std::pair{entry.kind, entry.name}, entry);
        }
        return batch;
    }

    [[nodiscard]] std::vector<JournalEntry> entries() const {
        std::vector<JournalEntry> all;
        all.reserve(entries_.size());
        for (const auto& [key, entry] : entries_) all.push_back(entry);
        return all;
    }

    /// The job that a standing daemon would go on with; a new one if nothing was saved.
    [[nodiscard]] Job restore(TimePoint now) const {
        return entries_.empty() ? Job{true} : Job{load_jobs(entries()).at(0).saved, now};
    }

    [[nodiscard]] bool empty() const { return entries_.empty(); }

private:
    std::map<std::pair<JournalEntry::Kind, std::string>, JournalEntry> entries_;
};

}  // namespace dlaunch
