// The mpirun of Open MPI, MPICH, Intel MPI, MVAPICH and Cray PALS, and IBM's jsrun. It starts tasks, and grants no
// nodes.

#include <array>

#include "common/failure.hpp"
#include "common/net/address.hpp"
#include "common/protocol/job_messages.hpp"
#include "launcher/schedulers/scheduler.hpp"

namespace dlaunch {
namespace {

/// The names of the variables in which one kind of mpirun numbers its tasks.
struct Dialect {
    const char* rank;
    const char* size;
    const char* local_rank;
    const char* local_size;
};

// The local rank tells Hydra from `srun --mpi=pmi2`, which sets PMI_RANK too.
constexpr std::array<Dialect, 6> dialects{{
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"PMI_ID", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"},
    {"MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
    {"JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"},
}};

/// On Cray's machines, srun and flux run give their tasks the variables of PALS, all but the local size.
bool is_imitation_of_pals(const Dialect& dialect, const Environment& environment) {
    return std::string_view{dialect.rank}.starts_with("PALS_") && !lookup(environment, dialect.local_size) &&
           (lookup(environment, "SLURM_JOB_ID") || lookup(environment, "FLUX_URI"));
}

std::optional<TaskGroup> mpi_tasks(const LaunchContext& context) {
    const Environment& environment = context.environment;
    for (const Dialect& dialect : dialects) {
        const auto rank = lookup_number(environment, dialect.rank, most_members - 1);
        const auto local_rank = lookup_number(environment, dialect.local_rank, most_ranks_per_member - 1);
        if (!rank || !local_rank || is_imitation_of_pals(dialect, environment)) continue;

        TaskGroup tasks{.evidence = fmt::format("{}={}", dialect.rank, *rank),
                        .rank = *rank,
                        .local_rank = local_rank,
                        .needs_exchange = true};
        const int local_size =
            lookup_number(environment, dialect.local_size, most_ranks_per_member).value_or(*local_rank + 1);
        tasks.size = lookup_number(environment, dialect.size, most_members).value_or(0);
        if (tasks.size > 0 && tasks.rank >= tasks.size)
            reject_input("{} is not below {}; unset both, or use --standalone", dialect.rank, dialect.size);
        tasks.tasks_here = local_size;
        tasks.crowded = local_size > 1;
        tasks.one_host = local_size == tasks.size;
        tasks.node_failure_warning =
            "mpirun ends every task when one is killed or its node fails. Leave mpirun out, and name the nodes with "
            "--hosts or --hostfile";
        if (const auto space = lookup(environment, "PMIX_NAMESPACE")) tasks.job_id = "mpi-" + *space;
        if (const auto application = lookup(environment, "PALS_APID")) tasks.job_id = "mpi-" + *application;
        // Scripts for plain mpirun already export this.
        if (const auto master = lookup(environment, "MASTER_ADDR")) tasks.first_task_at = {*master};
        if (tasks.one_host) tasks.first_task_at = {Address::loopback().text()};
        return tasks;
    }
    return std::nullopt;
}

}  // namespace

constexpr Scheduler mpi_scheduler{.name = "mpi", .tasks = mpi_tasks, .task_command = "mpirun"};

}  // namespace dlaunch
