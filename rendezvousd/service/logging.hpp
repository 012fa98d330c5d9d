#pragma once

#include <string>
#include <string_view>

namespace dlaunch {

enum class LogFormat {
    /// `journal` if standard error goes there, else `text`.
    automatic,
    text,
    /// A priority in place of the time, which the journal adds.
    journal,
    json,
};

enum class LogLevel { info, warning, error };

/// Call it before the first line.
void set_log_format(LogFormat format);
/// From now on `log` never blocks: lines wait for a thread, and if thousands are waiting the oldest is dropped.
void queue_log_lines();
/// Gives the lines that wait a moment to be written, as a normal exit does. Nothing may be logged afterwards.
void finish_log();

/// One line on standard error, whatever the text holds.
void log(LogLevel level, const std::string& text);

/// If standard error goes to the journal, writes the reason for exiting there at the priority of an error, and returns
/// true. It needs no format, since the settings may be what is wrong.
[[nodiscard]] bool tell_journal_of_failure(std::string_view reason);

}  // namespace dlaunch
