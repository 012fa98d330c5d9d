#pragma once

// Jobs as release 0.1.0 saved them: each in one entry, with every member's whole Join.

#include <vector>

#include "rendezvousd/store/journal.hpp"

namespace dlaunch {

/// The entries of today's format that take the place of such an entry. Throws a Failure if it cannot be read.
[[nodiscard]] std::vector<JournalEntry> convert_job_of_format_1(const JournalEntry& entry);

}  // namespace dlaunch
