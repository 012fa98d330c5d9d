#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "agent/plan/spec.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// The start of every rank's command line, up to the user's arguments.
struct Command {
    std::filesystem::path path;
    std::vector<std::string> words;
    /// The words are the interpreter, -u, and a file or -m and a module.
    bool is_python = false;
    /// That file, if it is one.
    std::filesystem::path script;
};

struct ProgramSearch {
    const Environment* environment = nullptr;
    /// A wrapper runs the program, and may have files that this host lacks. What is not found is then passed on by
    /// name, and the Command has no path for it.
    bool may_be_elsewhere = false;
    /// Only PYTHON_EXEC comes before the Python in PATH.
    bool python_from_path = false;
};

/// Looks in the working directory and in PATH. Throws a Failure with code 126 or 127.
[[nodiscard]] Command resolve_program(const Program& program, const ProgramSearch& search);

[[nodiscard]] std::optional<std::filesystem::path> find_python_in_path(const Environment& environment);

}  // namespace dlaunch
