#pragma once

#include <string>
#include <vector>

#include "agent/survey.hpp"

namespace dlaunch {

struct RankPlan {
    int rank = 0;
    std::vector<std::string> words;
    Environment environment;
    std::vector<int> cpus;
};

/// The command line and the environment of each of this agent's ranks. Error files go in `scratch_folder`.
[[nodiscard]] std::vector<RankPlan> plan_ranks(const AgentSpec& spec, const Survey& survey, const Round& round,
                                               const Environment& network_variables, const std::string& scratch_folder);

/// Replaces ${local_rank}, and %{NAME} for each of `variables`. Everything else stays, byte for byte.
[[nodiscard]] std::string substitute(std::string_view argument, const Environment& variables);

}  // namespace dlaunch
