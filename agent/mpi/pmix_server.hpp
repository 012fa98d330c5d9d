#pragma once

#include <string_view>

namespace dlaunch {

inline constexpr std::string_view pmix_server_flag = "--pmix-server";

/// The process that an agent starts with that flag. It runs OpenPMIx's server library, which has threads of its own and
/// may hang or crash. Its standard input and output are a socket to the agent, and it ends when that closes.
[[nodiscard]] int run_pmix_server();

}  // namespace dlaunch
