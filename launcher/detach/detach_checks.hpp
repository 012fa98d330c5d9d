#pragma once

// What would end a detached job, although the user expects it to go on.

#include <string>
#include <vector>

#include "launcher/schedulers/launch_context.hpp"

namespace dlaunch {

/// Throws a Failure if the job would be killed as soon as this process has returned.
void refuse_futile_detach(const LaunchContext& context);

/// Blocks. Says what will end the job later, or is lost by detaching.
[[nodiscard]] std::vector<std::string> detach_warnings(const Environment& environment);

}  // namespace dlaunch
