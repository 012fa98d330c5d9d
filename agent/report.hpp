#pragma once

#include <string>

#include "agent/progress.hpp"
#include "common/job_messages.hpp"

namespace dlaunch {

/// The report of a failure, for people: printable, and of fewer than 25 lines.
[[nodiscard]] std::string report_as_text(const Verdict& verdict, const Progress& progress);

/// Any outcome, in the form that docs/troubleshooting.md states.
[[nodiscard]] std::string report_as_json(const std::string& job_id, const Verdict& verdict, const Progress& progress,
                                         Duration elapsed);

/// Advice for a well-known message in a rank's last words, or nothing.
[[nodiscard]] std::string_view hint_for(std::string_view last_words);

}  // namespace dlaunch
