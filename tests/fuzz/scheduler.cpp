// Variables, separated by semicolons. The first byte of each picks its name, counting from 128, so that seeds
// keep their meaning when a name is added at the end. Two of the names stand for answers that Flux gives.

#include <list>

#include "common/failure.hpp"
#include "common/text.hpp"
#include "launcher/plan/dry_run.hpp"
#include "launcher/schedulers/flux.hpp"
#include "launcher/schedulers/process_manager.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {
namespace {

/// An answer that cannot be read is Flux's fault, and no bad input of the user's.
void read_resource_set(const std::string& answer) try {
    const StarterInput job{.hosts = {{.name = "a"}, {.name = "b", .scheduler_index = 1}}, .own_host = "a"};
    expect(flux_exec_commands(job, answer).size() == 2, "each node has a command");
} catch (const Failure& failure) {
    expect(failure.code() == exit_code::cannot_run, "an answer that cannot be read exits 125");
    expect(!contains(failure.what(), "\x1b"), "an error cannot drive the terminal");
}

}  // namespace

void fuzz(std::string_view input) {
    static const std::vector<std::string> naming_files =
        words("PBS_NODEFILE LSB_DJOB_HOSTFILE PE_HOSTFILE SGE_JOB_HOSTLIST");
    static const std::vector<std::string> others = words(R"(
        SLURM_JOB_ID SLURM_JOB_NODELIST SLURM_NODELIST SLURMD_NODENAME SLURM_STEP_ID SLURM_STEP_NODELIST SLURM_PROCID
        SLURM_LOCALID SLURM_NODEID SLURM_STEP_TASKS_PER_NODE SLURM_TASKS_PER_NODE SLURM_STEP_NUM_TASKS SLURM_NTASKS
        SLURM_PTY_PORT SLURM_HET_SIZE SLURM_JOB_NODELIST_HET_GROUP_0 SLURM_JOB_NODELIST_HET_GROUP_1 SLURM_RESTART_COUNT
        SLURM_LAUNCH_NODE_IPADDR PBS_JOBID PBS_TASKNUM PBS_NODENUM PBS_NUM_NODES LSB_JOBID LSB_MCPU_HOSTS SGE_ROOT JOB_ID
        OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE PMI_RANK PMI_ID
        PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS PALS_RANKID PALS_LOCAL_RANKID PALS_LOCAL_SIZE PALS_APID PMIX_NAMESPACE
        MASTER_ADDR MASTER_PORT WORLD_SIZE PET_NNODES PET_NODE_RANK PET_NPROC_PER_NODE PET_MASTER_ADDR DLAUNCH_SPARES
        FLUX_URI FLUX_JOB_ID FLUX_ENCLOSING_ID FLUX_TASK_RANK FLUX_TASK_LOCAL_ID FLUX_JOB_SIZE FLUX_JOB_NNODES PMI_FD
        LSF_PM_TASKID JSM_NAMESPACE_RANK JSM_NAMESPACE_SIZE JSM_NAMESPACE_LOCAL_RANK resource.R PMI_process_mapping)");

    LaunchContext context{{{"PATH", "/dev/null"}}, "a"};  // No scheduler's program may be run.
    std::list<MemoryFile> files;
    for (const std::string& variable : split(input.substr(0, input.find('\0')), ';')) {
        std::string_view value = variable;
        const std::size_t choice = (take_byte(value) ^ 128U) % (naming_files.size() + others.size());
        if (choice >= naming_files.size()) {
            context.environment[others[choice - naming_files.size()]] = value;
        } else if (!context.environment.contains(naming_files[choice])) {
            context.environment[naming_files[choice]] = files.emplace_back(value).path();
        }
    }
    if (const auto mapping = lookup(context.environment, "PMI_process_mapping")) {
        const int beside = count_tasks_beside(2, 3, *mapping).value_or(1);
        expect(beside >= 1 && beside <= 3, "a node has this task, and no more than all");
    }
    if (const auto resource_set = lookup(context.environment, "resource.R")) read_resource_set(*resource_set);
    const Options options =
        interpret(read_command_line({"train"}, context.environment), context.environment, starter_names());
    const Plan plan = make_plan(options, context, nullptr);
    expect(plan.spec.node_rank.value_or(0) >= 0 && plan.spec.members >= 1, "the plan has a place for this node");
    expect(!plan_as_text(plan, options).empty() && !plan_as_json(plan, options).empty(), "the plan can be shown");
}

}  // namespace dlaunch
