#pragma once

// Which of a rank's processes would act on a signal, and not die of it.

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/process/children.hpp"
#include "common/time.hpp"

namespace dlaunch {

/// A script may lie on a disk that hangs, and the keeper must not. All reads of one reader share one deadline.
class ScriptReader {
public:
    explicit ScriptReader(Duration timeout = 1s) : timeout_{timeout} {}

    /// Runs `question` in a helper. Gives false if that cannot answer in time, and asks nothing after that.
    [[nodiscard]] bool confirms(const std::function<bool()>& question);

private:
    Duration timeout_;
    std::optional<TimePoint> deadline_;
};

[[nodiscard]] bool is_shell_name(std::string_view file);
[[nodiscard]] bool is_shell(pid_t pid);
/// Whether the file's first line names a shell as its interpreter.
[[nodiscard]] bool is_shell_script(const std::string& path, ScriptReader& reader);
using FileQuestion = std::function<bool(const std::string& name)>;
/// False only if the text shows that it sets no trap for the signal. `file_may_trap` answers for the files it sources.
[[nodiscard]] bool may_trap(const std::string& script, int signal, const FileQuestion& file_may_trap);

/// For a shell, whether it has a trap for the signal. For any other program, whether it catches or awaits it.
[[nodiscard]] bool handles_signal(pid_t pid, int signal, ScriptReader& reader);

/// The processes below this child that handle the signal, and have none above them that does.
[[nodiscard]] std::vector<Descendant> topmost_handlers(pid_t child, int signal, ScriptReader& reader);

}  // namespace dlaunch
