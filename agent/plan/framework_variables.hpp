#pragma once

// What --framework adds to the ranks' variables.

#include <string>
#include <vector>

#include "agent/plan/gpu_binding.hpp"

namespace dlaunch {

[[nodiscard]] std::string_view name_of(Framework framework);

/// How many of an agent's ranks serve a port of their own, which all ranks must know of before any starts.
[[nodiscard]] int count_listening_ranks(Framework framework, int first_rank, int ranks);

/// `listeners` has the ADDRESS:PORT of each such rank of the job, in order. `environment` has the rank's other
/// variables. Throws a Failure if they are too many for one.
void add_framework_variables(Framework framework, const std::vector<std::string>& listeners, const RankBinding& binding,
                             Environment& environment);

}  // namespace dlaunch
