#pragma once

#include <filesystem>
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

/// Looks in the working directory and in PATH. Throws a Failure with code 126 or 127.
[[nodiscard]] Command resolve_program(const Program& program, const Environment& environment);

}  // namespace dlaunch
