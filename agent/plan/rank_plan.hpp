#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "agent/plan/survey.hpp"

namespace dlaunch {

struct RankFolders {
    std::filesystem::path scratch;
    /// The attempt's log folder, if it has one.
    std::filesystem::path logs;
};

struct RankPlan {
    int rank = 0;
    std::vector<std::string> words;
    Environment environment;
    std::vector<int> cpus;
    int local_rank = 0;
    /// As CUDA_VISIBLE_DEVICES would list them.
    std::string gpus;
    /// The words begin with those of --wrap.
    bool wrapped = false;
};

/// The variables that dlaunch sets alike for all ranks of this node.
[[nodiscard]] Environment job_variables(const AgentSpec& spec, const Survey& survey, const Round& round);

/// The command line and the environment of each of this agent's ranks.
[[nodiscard]] std::vector<RankPlan> plan_ranks(const AgentSpec& spec, const Survey& survey, const Round& round,
                                               const Environment& network_variables, const RankFolders& folders);

/// What the ranks of a node will have in common, as far as that can be told before the round.
[[nodiscard]] RankPlan plan_template(const AgentSpec& spec, const Survey& survey,
                                     const std::filesystem::path& scratch_folder);

/// Replaces ${local_rank}, and %{NAME} for each of `variables`. Everything else stays, byte for byte.
/// It stops early once the result is longer than `limit`.
[[nodiscard]] std::string substitute(std::string_view argument, const Environment& variables,
                                     std::size_t limit = SIZE_MAX);

}  // namespace dlaunch
