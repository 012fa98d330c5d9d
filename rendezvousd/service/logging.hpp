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
/// One line on standard error, whatever the text holds. It never blocks: if thousands are waiting, the oldest is
/// dropped.
void log(LogLevel level, const std::string& text);

}  // namespace dlaunch
