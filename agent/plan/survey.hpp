#pragma once

#include <functional>
#include <optional>

#include "agent/plan/gpu_binding.hpp"
#include "agent/plan/program.hpp"
#include "agent/plan/store_keys.hpp"
#include "agent/plan/wrapper.hpp"
#include "common/net/interfaces.hpp"

namespace dlaunch {

/// What an agent finds out about its node before it joins.
struct Survey {
    /// Where ranks start; empty for where the agent did.
    std::filesystem::path directory;
    /// What ranks inherit, with the user's additions.
    Environment environment;
    /// --setup has put another Python first in PATH.
    bool setup_chose_python = false;
    Command command;
    WrappedCommand wrapped;
    /// The program is linked with an MPI library.
    bool links_mpi = false;
    GpuGrant gpus;
    int ranks = 1;
    /// Why that many, if the user did not say.
    std::string ranks_source;
    /// One for each rank.
    std::vector<RankBinding> bindings;
    NodeReport report;
    /// Empty in a job of one agent, which needs no network.
    std::vector<Interface> interfaces;
    /// Where other nodes may reach this one.
    std::vector<std::string> addresses;
    /// The address that each Library would pick by itself; empty where it has been told.
    std::vector<std::string> library_addresses;
    /// Empty without --store-tls.
    std::optional<StoreKeys> store_keys;
    /// Why this node cannot take part. The rest may then be incomplete.
    std::optional<Verdict> fault;
    /// The fault came before the survey proper: with the working directory, or in --setup.
    bool is_unprepared = false;
};

/// What a job needs of a node's GPUs.
struct GpuDemand {
    const GpuInventory& inventory;
    const GpuGrant& node_grant;
    /// The agent's share of that.
    const GpuGrant& grant;
    /// How many its ranks need, which may be more than there are.
    int needed = 0;
    const Environment& environment;
};

/// Gives the GPUs that the job is to use, beside the node's other jobs.
using ClaimGpus = std::function<GpuGrant(const GpuDemand&, NodeReport&)>;

/// Settles the ranks' variables, and moves this process to their directory. `base` is the launcher's, if there is one.
/// It blocks.
[[nodiscard]] Survey begin_survey(const AgentSpec& spec, const Environment& environment,
                                  const std::filesystem::path& base = {});

/// Finds out the rest, unless there is a fault already. Blocks: it reads files, resolves a name and waits for NVML.
[[nodiscard]] Survey survey_node(const AgentSpec& spec, Survey survey, const ClaimGpus& claim = nullptr);

[[nodiscard]] Join make_join(const AgentSpec& spec, const Survey& survey);

}  // namespace dlaunch
