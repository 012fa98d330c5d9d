#include "agent/mpi/mpi_offer.hpp"

#include <algorithm>

#include "agent/node/library_network.hpp"
#include "agent/node/node_health.hpp"
#include "agent/plan/cpu_binding.hpp"
#include "agent/plan/mpi_programs.hpp"
#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

void add_pmi1_variables(const MpiWorld& world, int rank, Environment& environment) {
    // With it, Intel MPI would ask Slurm's library, and not the socket.
    environment.erase("I_MPI_PMI_LIBRARY");
    environment.erase("PMI_FD");
    environment["PMI_RANK"] = std::to_string(rank);
    environment["PMI_SIZE"] = std::to_string(world.size);
    // MPICH 5 refuses to choose when it sees the variables of both protocols.
    environment["MPIR_CVAR_PMI_VERSION"] = "1";
    // Intel MPI would take the places of Slurm's tasks for those of the ranks.
    if (environment.contains("SLURM_NODELIST")) environment.emplace("I_MPI_NODEMAP_ALGORITHM", "pmi_process_mapping");
}

/// These are what PMIx_server_setup_fork gives. They are written out so that the server can wait until it is needed.
void add_pmix_variables(const MpiWorld& world, std::uint16_t port, int rank, Environment& environment) {
    environment["PMIX_NAMESPACE"] = world.name;
    environment["PMIX_RANK"] = std::to_string(rank);
    for (const char* version : {"2", "21", "3", "4", "41"})
        environment[std::string{"PMIX_SERVER_URI"} + version] = fmt::format("dlaunch.0;tcp4://127.0.0.1:{}", port);
    environment["PMIX_SECURITY_MODE"] = "native";
    environment["PMIX_BFROP_BUFFER_TYPE"] = "PMIX_BFROP_BUFFER_NON_DESC";
    environment["PMIX_GDS_MODULE"] = "hash";
    environment["PMIX_HOSTNAME"] = this_host();
    // Without it, Open MPI 4 heeds a server only under its own mpirun or in a step of Slurm's.
    environment["OMPI_MCA_schizo"] = "ompi";
    // A site may have turned this off. dlaunch hands out addresses only at a fence.
    environment["OMPI_MCA_pmix_base_collect_data"] = "1";
    environment["OMPI_MCA_pmix_base_async_modex"] = "0";
    if (!world.shares_host) return;
    // Open MPI names its shared memory by host and local rank.
    for (const char* name : {"OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"})
        environment.emplace(name, world.folder);
}

}  // namespace

bool outer_launcher_serves_mpi(const AgentSpec& spec, const Survey& survey, const Placement& placement,
                               bool under_launcher) {
    if (under_launcher || !spec.shares_output || (!spec.task && placement.world_size != placement.nodes)) return false;
    // Slurm's own PMI library needs no variable but those of a task.
    return has_mpi_identity(survey.environment) ||
           (lookup(survey.environment, "I_MPI_PMI_LIBRARY") && lookup(survey.environment, "SLURM_SRUN_COMM_PORT"));
}

MpiOffer choose_mpi_offer(const AgentSpec& spec, const Survey& survey, const Round& round, bool under_launcher) {
    const int world_size = round.placement.world_size;
    if (round.world_id.empty() && survey.ranks < world_size) return {};
    if (spec.mpi != MpiChoice::automatic) return {spec.mpi == MpiChoice::pmi1, spec.mpi == MpiChoice::pmix, true};
    if (outer_launcher_serves_mpi(spec, survey, round.placement, under_launcher)) return {};
    if (spec.in_mpiruns_place) return {true, true, true};
    // A rank that is alone is a right world of one already. The workers of --per-node would all claim to be their rank.
    const bool serves = world_size > 1 && (!spec.per_node || survey.links_mpi);
    return {serves, serves, survey.links_mpi};
}

Environment choose_mpi_network(const MpiOffer& offer, const AgentSpec& spec, const Survey& survey, const Round& round,
                               const Address& own_address) {
    const auto proven = std::ranges::find(survey.interfaces, own_address, &Interface::address);
    if (!offer.any() || survey.ranks == round.placement.world_size || proven == survey.interfaces.end()) return {};
    // Open MPI leaves loopback out unless it is named, and the others need no help on one host.
    if (own_address.is_loopback()) return steer_open_mpi(proven->name, survey.environment);
    if (offer.is_expected || !spec.network.empty() || !round.stranded_libraries.empty())
        return steer_mpi(proven->name, survey.environment, has_infiniband("/"));
    // It tries every network, and waits in silence on a bridge that has the same address on all nodes.
    const bool has_bridge =
        std::ranges::any_of(survey.interfaces, [](const Interface& each) { return is_container_bridge(each.name); });
    return has_bridge ? steer_open_mpi(proven->name, survey.environment) : Environment{};
}

MpiWorld describe_mpi_world(const AgentSpec& spec, const Survey& survey, const Round& round,
                            const std::filesystem::path& scratch_folder) {
    const Placement& placement = round.placement;
    const bool has_all_ranks = survey.ranks == placement.world_size;
    return {.name = "dlaunch-" + (has_all_ranks ? random_hex(12) : printable(round.world_id)),
            .size = placement.world_size,
            .first_rank = placement.first_rank,
            .own_ranks = survey.ranks,
            .runs = has_all_ranks ? std::vector{RankRun{0, 1, survey.ranks}} : round.rank_runs,
            .shares_host = !has_all_ranks && (spec.task || spec.gpu_share.count > 1 || is_on_one_host(round)),
            .is_task = spec.task.has_value(),
            .links_mpi = survey.links_mpi,
            .folder = scratch_folder / fmt::format("attempt_{}_mpi", round.attempt)};
}

void add_mpi_variables(const MpiOffer& offer, const MpiWorld& world, std::uint16_t pmix_port, int rank,
                       Environment& environment) {
    forget_mpi_identity(environment);
    if (offer.pmi1) add_pmi1_variables(world, rank, environment);
    if (offer.pmix) add_pmix_variables(world, pmix_port, rank, environment);
    // As under mpirun, ranks that outnumber the CPUs then give way while they wait.
    static const auto cpus = std::ssize(allowed_cpus());
    if (offer.pmix && parse_integer(environment.at("LOCAL_WORLD_SIZE")) > cpus)
        environment.emplace("OMPI_MCA_mpi_oversubscribe", "1");
    if (offer.is_expected) add_mpirun_numbers(environment);
}

}  // namespace dlaunch
