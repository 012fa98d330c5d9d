#pragma once

#include <string>
#include <vector>

#include "agent/diagnosis/process_view.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// A program that can print a process's stack.
struct StackReader {
    enum class Kind { py_spy, eu_stack, gdb };
    Kind kind = Kind::py_spy;
    std::vector<std::string> words;

    [[nodiscard]] std::string_view name() const;
};

/// Those that are installed, the best first. Only py-spy can do without pausing the process.
[[nodiscard]] std::vector<StackReader> find_stack_readers(const ProcessView& process, bool may_pause,
                                                          const Environment& environment,
                                                          const std::filesystem::path& program);

/// The main thread's frames, one to a line and the innermost first. Empty if the reader failed.
[[nodiscard]] std::string parse_stack(StackReader::Kind kind, std::string_view output, pid_t pid);

}  // namespace dlaunch
