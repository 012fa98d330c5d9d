#pragma once

#include <string_view>

namespace dlaunch {

/// The hidden first argument of an agent that receives the code before it reads its ticket:
/// `dlaunch --agent-with-sync NODE`. A release that cannot do so refuses it.
inline constexpr std::string_view syncing_agent_flag = "--agent-with-sync";

/// The node's part in --sync, on the standard streams of its ssh session. It blocks, and throws a Failure.
void receive_code();

}  // namespace dlaunch
