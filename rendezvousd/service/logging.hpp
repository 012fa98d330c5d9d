#pragma once

#include <string>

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

/// One line on standard error, whatever the text holds.
void log(LogLevel level, const std::string& text);

}  // namespace dlaunch
