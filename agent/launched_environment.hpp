#pragma once

#include "agent/launch_messages.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// The launcher's variables together with this agent's own. It blocks.
[[nodiscard]] Environment launched_environment(const Launch& launch);

}  // namespace dlaunch
