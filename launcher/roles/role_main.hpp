#pragma once

namespace dlaunch {

/// The whole life of a role's process: an ordinary job, whose output and verdict go to the supervisor.
[[nodiscard]] int run_role_process();

}  // namespace dlaunch
