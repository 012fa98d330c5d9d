#pragma once

#include "launcher/schedulers/starter.hpp"

namespace dlaunch {

/// One `flux exec` for each other node. `resource_set` is the output of `flux kvs get resource.R`. Throws a Failure.
[[nodiscard]] std::vector<StarterCommand> flux_exec_commands(const StarterInput& input,
                                                             const std::string& resource_set);

}  // namespace dlaunch
