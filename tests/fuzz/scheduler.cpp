// Variables, separated by semicolons. The first byte of each picks its name.

#include <list>

#include "common/text.hpp"
#include "launcher/plan/dry_run.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {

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
        MASTER_ADDR MASTER_PORT WORLD_SIZE PET_NNODES PET_NODE_RANK PET_NPROC_PER_NODE PET_MASTER_ADDR DLAUNCH_SPARES)");

    LaunchContext context{.host = "a"};
    std::list<MemoryFile> files;
    for (const std::string& variable : split(input.substr(0, input.find('\0')), ';')) {
        std::string_view value = variable;
        const std::size_t choice = take_byte(value) % (others.size() + naming_files.size());
        if (choice < others.size()) {
            context.environment[others[choice]] = value;
        } else if (!context.environment.contains(naming_files[choice - others.size()])) {
            context.environment[naming_files[choice - others.size()]] = files.emplace_back(value).path();
        }
    }
    const Options options =
        interpret(read_command_line({"train"}, context.environment), context.environment, starter_names());
    const Plan plan = make_plan(options, context, nullptr);
    expect(plan.spec.node_rank.value_or(0) >= 0 && plan.spec.members >= 1, "the plan has a place for this node");
    expect(!plan_as_text(plan).empty() && !plan_as_json(plan).empty(), "the plan can be shown");
}

}  // namespace dlaunch
