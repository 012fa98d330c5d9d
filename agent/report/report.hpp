#pragma once

#include <string>

#include "common/protocol/job_messages.hpp"
#include "common/protocol/progress.hpp"

namespace dlaunch {

/// The report of a failure, for people: printable, and of fewer than 25 lines.
[[nodiscard]] std::string report_as_text(const Verdict& verdict, const Progress& progress);

/// A few lines on the evicted nodes, with which a failure's report ends. They are the whole report of a success.
[[nodiscard]] std::vector<std::string> describe_evictions(const std::vector<Eviction>& evicted);

/// Any outcome, in the form that docs/troubleshooting.md states.
[[nodiscard]] std::string report_as_json(const std::string& job_id, const Verdict& verdict, const Progress& progress,
                                         const JobHistory& history, Duration elapsed);

/// "12.5 ms: survey 1.2, gather 11.3".
[[nodiscard]] std::string describe(const std::vector<Phase>& phases);

/// Advice for a well-known message in a rank's error excerpt, or nothing.
[[nodiscard]] std::string_view hint_for(std::string_view excerpt);

}  // namespace dlaunch
