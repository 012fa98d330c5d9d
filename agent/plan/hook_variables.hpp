#pragma once

// How a rank's Python comes to load dlaunch's hook.

#include <filesystem>

#include "common/os/environment.hpp"

namespace dlaunch {

[[nodiscard]] std::filesystem::path hook_folder(const std::filesystem::path& scratch);

/// Where the hook of the rank with this heartbeat file leaves its last trace, if a collective fails.
[[nodiscard]] std::filesystem::path last_trace_file(const std::filesystem::path& heartbeat_file);

/// Takes the hooks of other jobs out of PYTHONPATH. A job that a rank has started or submitted inherits one.
void forget_outer_hooks(Environment& environment);
void add_hook(const std::filesystem::path& scratch, Environment& environment);

}  // namespace dlaunch
