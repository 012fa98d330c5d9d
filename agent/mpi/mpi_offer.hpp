#pragma once

// What dlaunch offers to MPI_Init in one attempt, and the variables that tell the ranks of it.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "agent/plan/survey.hpp"

namespace dlaunch {

/// Nothing tells beforehand which MPI a rank will load, so by default both protocols are offered.
struct MpiOffer {
    bool pmi1 = false;
    bool pmix = false;
    /// The user or the executable has said that the ranks use MPI, so variables that could disturb others are set too.
    bool is_expected = false;

    [[nodiscard]] bool any() const { return pmi1 || pmix; }
};

/// Whether each agent is one task of an mpirun or srun that serves MPI_Init itself, and has one rank.
[[nodiscard]] bool outer_launcher_serves_mpi(const AgentSpec& spec, const Survey& survey, const Placement& placement,
                                             bool under_launcher);

[[nodiscard]] MpiOffer choose_mpi_offer(const AgentSpec& spec, const Survey& survey, const Round& round,
                                        bool under_launcher);

/// The variables that keep MPI to the network of `own_address`, where its own choice may not reach the other nodes.
[[nodiscard]] Environment choose_mpi_network(const MpiOffer& offer, const AgentSpec& spec, const Survey& survey,
                                             const Round& round, const Address& own_address);

/// The ranks of an attempt, as one agent knows them.
struct MpiWorld {
    /// Random. A PMIx client must show it, so it keeps the host's other users out.
    std::string name;
    int size = 1;
    int first_rank = 0;
    int own_ranks = 1;
    /// Empty if the nodes are too uneven to list.
    std::vector<RankRun> runs;
    /// Other agents may be on this host.
    bool shares_host = false;
    /// The agent is one of several tasks on its node.
    bool is_task = false;
    /// The executable is linked with MPI.
    bool links_mpi = false;
    /// For the files of Open MPI and of its server, which makes it.
    std::filesystem::path folder;
};

[[nodiscard]] MpiWorld describe_mpi_world(const AgentSpec& spec, const Survey& survey, const Round& round,
                                          const std::filesystem::path& scratch_folder);

/// Takes another launcher's variables out of a rank's, and adds dlaunch's. PMI_FD is left to whoever starts the rank.
void add_mpi_variables(const MpiOffer& offer, const MpiWorld& world, std::uint16_t pmix_port, int rank,
                       Environment& environment);

}  // namespace dlaunch
