#pragma once

// A history in words, for the terminal and for the page.

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/history.hpp"

namespace dlaunch {

/// A job's history, and what is shown with it. Any of the texts may be empty.
struct ShownHistory {
    std::string job_id;
    std::string program;
    std::string state;
    std::optional<int> exit_code;
    JobHistory history;
};

[[nodiscard]] std::string history_as_text(const ShownHistory& shown);

/// "250 ms", "12.5 s", "3 min 20 s", "2 h 5 min", "3 d 4 h".
[[nodiscard]] std::string describe_span(Duration time);
/// A point in the job's time, which tells attempts apart also after weeks: "12.5 s", "0:40:02", "3 d 4:05:00".
[[nodiscard]] std::string describe_moment(Duration time);
/// "97.3%". Only a job that has lost nothing has 100%.
[[nodiscard]] std::string describe_goodput(const HistoryTotals& totals);
/// "12 s stalled, 2 s waiting". Empty if nothing was lost.
[[nodiscard]] std::string describe_parts(const LostTime& lost);
/// "exit 1", or "running".
[[nodiscard]] std::string describe_exit(const AttemptEntry& attempt);
/// Its reason and its exception.
[[nodiscard]] std::string describe_cause(const AttemptEntry& attempt);
/// "passed", "goes on" or "did not pass".
[[nodiscard]] std::string_view describe_end(const StallEntry& stall, const AttemptEntry& attempt);
[[nodiscard]] std::string_view describe_end(const StragglerEntry& slow, const AttemptEntry& attempt);
/// "380 ms of 402 ms".
[[nodiscard]] std::string describe_delay(const StragglerEntry& slow);
/// A sentence on what the history lacks. Empty if it is whole.
[[nodiscard]] std::string describe_gaps(const JobHistory& history);

}  // namespace dlaunch
