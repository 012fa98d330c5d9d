#pragma once

#include "agent/launch_messages.hpp"
#include "common/os/environment.hpp"

namespace dlaunch {

/// The launcher's variables together with this agent's own. It blocks.
[[nodiscard]] Environment launched_environment(const Launch& launch);

/// The launch as it applies to a host that does not share the launcher's folders. It blocks, for a few seconds at most.
[[nodiscard]] Launch relocate_launch(const Launch& launch, const Relocation& relocation);

}  // namespace dlaunch
