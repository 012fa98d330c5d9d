#pragma once

// A job's records as entries of the journal. Its header is named by its serial, a member SERIAL/NUMBER, and an agent
// that has gone SERIAL/AGENT.

#include <cstdint>
#include <string>
#include <vector>

#include "rendezvousd/job/records.hpp"
#include "rendezvousd/store/journal.hpp"

namespace dlaunch {

/// Tells apart a daemon's jobs, also those of one id. A later job has a higher one.
using JobSerial = std::int64_t;

/// What the daemon knows of a job, and the Job itself does not.
struct JobLabel {
    JobSerial serial = 0;
    std::string user;
    std::string id;
    /// By the wall clock. The second is 0 until it has ended.
    std::int64_t started_ms = 0;
    std::int64_t ended_ms = 0;
    std::int64_t round_formed_ms = 0;
};

struct LoadedJob {
    JobLabel label;
    SavedJob saved;
};

/// The entries that save those changes. They must go into one batch.
[[nodiscard]] std::vector<JournalEntry> entries_to_save(const JobLabel& label, JobChanges changes);
/// The entry that erases a job that has ended. Its other entries were erased when its verdict was saved.
[[nodiscard]] JournalEntry entry_to_forget(const JobLabel& label);

/// Whether that is a kind of entry that `load_jobs` takes.
[[nodiscard]] bool is_part_of_job(JournalEntry::Kind kind);
/// Puts jobs together from their entries, the oldest first. Throws a Failure if one is unreadable or not whole.
[[nodiscard]] std::vector<LoadedJob> load_jobs(const std::vector<JournalEntry>& entries);

}  // namespace dlaunch
