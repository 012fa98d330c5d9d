#pragma once

#include <sched.h>
#include <sys/types.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/os/environment.hpp"

namespace dlaunch {

/// Room for the 8,192 CPUs that Linux can have.
using CpuMask = std::array<cpu_set_t, 8>;

/// How a child is set apart from this process. It always leads a process group.
enum class Separation { group, group_without_terminal, session };

/// A program to start, and the state to start it in. It gets default handling of all but its ignored signals.
struct Spawn {
    std::filesystem::path path;
    std::vector<std::string> words;
    /// NAME=VALUE.
    std::vector<std::string> environment;
    /// Its standard input, output and error.
    std::array<int, 3> streams{0, 1, 2};
    /// Empty for this process's.
    std::filesystem::path directory;
    std::optional<unsigned> umask;
    std::optional<std::uint64_t> descriptor_limit;
    /// Empty for this process's.
    std::vector<int> cpus;
    Separation separation = Separation::group;
    /// What it gets if this process dies; 0 for nothing.
    int orphan_signal = 0;
    /// A process whose children may read its stack, also where Yama allows that to ancestors only.
    pid_t inspector = 0;
    /// Optional. It is set, by the time that `spawn` returns, if the child could not run its program.
    bool* failed = nullptr;
    /// It adopts the orphans among its descendants.
    bool subreaper = false;
    /// A descriptor that it keeps under its number, or -1.
    int inherited = -1;
    std::vector<int> ignored_signals;
};

/// Returns the child, or -1 with errno set. A child that cannot run its program says why on its standard
/// error, and exits with 125, 126 or 127.
[[nodiscard]] pid_t spawn(Spawn order);

/// Does what setsid does, for a process that must stay in its session.
void leave_group_and_terminal();

/// The absolute path of this program.
[[nodiscard]] std::filesystem::path own_executable();

[[nodiscard]] bool is_file(const std::filesystem::path& path);
[[nodiscard]] bool is_executable_file(const std::filesystem::path& path);

/// The first file of that name in PATH that passes the test.
[[nodiscard]] std::optional<std::filesystem::path> find_in_path(
    const std::string& name, const Environment& environment,
    bool (*test)(const std::filesystem::path&) = is_executable_file);

}  // namespace dlaunch
