#include "launcher/plan/plan.hpp"
#include "launcher/schedulers/slurm.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

namespace {

constexpr std::string_view batch = " SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] SLURMD_NODENAME=n1 SLURM_PROCID=0";
constexpr std::string_view step = " SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[1-2] SLURM_STEP_TASKS_PER_NODE=1(x2)";
constexpr std::string_view open_mpi =
    " OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2";

Plan plan_for(const std::string& flags, std::string_view variables, LaunchContext context = {}) {
    context.environment = from_assignments(words(variables));
    context.host = "n1";
    return make_plan(interpret(read_command_line(words(flags + " train"), context.environment), context.environment,
                               starter_names()),
                     context, nullptr);
}

std::string outcome(const std::string& flags, std::string_view variables, const LaunchContext& context = {}) {
    const Plan plan = plan_for(flags, variables, context);
    return fmt::format("{} {} {}", Strings{"alone", "fan-out", "peer"}.at(static_cast<std::size_t>(plan.mode)),
                       plan.source, plan.nodes.size());
}

}  // namespace

TEST_CASE("where several environments are present, the first rule that matches decides") {
    const std::string task = fmt::format("{}{}", batch, step);
    CHECK(outcome("--standalone --hosts a,b", task) == "alone local 1");
    CHECK(outcome("--rdzv-endpoint localhost:0", task) == "alone local 1");
    CHECK(outcome("--hosts a,b,c --node-rank 0", task) == "fan-out hosts 3");
    CHECK(outcome("", fmt::format("{} PET_NNODES=3 PET_NODE_RANK=1 PET_MASTER_ADDR=m", batch)) == "peer flags 3");
    CHECK(outcome("", fmt::format("{} DLAUNCH_JOB_ID=x DLAUNCH_SCHEDULER_JOB=7", task)) == "alone local 1");
    CHECK(outcome("", fmt::format("{} DLAUNCH_JOB_ID=x DLAUNCH_SCHEDULER_JOB=6", batch)) == "fan-out slurm 2");
    CHECK(outcome("", fmt::format("{}{}", task, open_mpi)) == "peer mpi 2");
    CHECK(outcome("", fmt::format("{} PMI_RANK=0 PMI_SIZE=2", task)) == "peer slurm 2");
    CHECK(outcome("", fmt::format("{} WORLD_SIZE=9 PBS_NODEFILE=/absent", batch)) == "fan-out slurm 2");
    CHECK(outcome("", "WORLD_SIZE=1") == "alone local 1");
}

TEST_CASE("what peer flags leave out comes from the scheduler") {
    const AgentSpec spec = plan_for("--master-addr n1", fmt::format("{}{} SLURM_RESTART_COUNT=2", batch, step)).spec;
    CHECK(spec.members == 2);
    CHECK(spec.node_rank == 0);
    CHECK(spec.job_id == "slurm-7.0.2");
}

TEST_CASE("a step that is only a part of the job lends it neither its id nor its node ranks") {
    const AgentSpec spec =
        plan_for("--nnodes 4 --rdzv-backend c10d --rdzv-endpoint n1", fmt::format("{}{}", batch, step)).spec;
    CHECK_FALSE(spec.node_rank);
    CHECK(spec.job_id.empty());
    CHECK(mentions(failure_of([] { return plan_for("--nnodes 4", fmt::format("{}{}", batch, step)); }),
                   "one of 2 tasks on 2 nodes"));
    CHECK(mentions(failure_of([] { return plan_for("--nnodes 4", batch); }), "only 2 hosts (n1, n2)"));
}

TEST_CASE("shells and scripts with a task's variables are not tasks") {
    const std::string task = fmt::format("{}{}", batch, step);
    CHECK(outcome("", task, {.slurm_step = "batch"}) == "fan-out slurm 2");
    CHECK(outcome("", task + " SLURM_PTY_PORT=1", {.slurm_step = "0", .has_terminal = true}) == "fan-out slurm 2");
    CHECK(outcome("", task + " SLURM_PTY_PORT=1", {.slurm_step = "0", .parent_is_slurm = true, .has_terminal = true}) ==
          "peer slurm 2");
    CHECK(outcome("", task + " SLURM_STEP_NUM_TASKS=2 SLURM_NTASKS=16") == "fan-out slurm 2");
}

TEST_CASE("a launch node of LSF is dropped, and a small first node is not") {
    CHECK(names_of(find_allocation({{{"LSB_MCPU_HOSTS", "batch3 1 a 42 b 42"}}})->hosts) == Strings{"a", "b"});
    CHECK(names_of(find_allocation({{{"LSB_MCPU_HOSTS", "a 1 b 42 a 3"}}})->hosts) == Strings{"a", "b"});
    CHECK(mentions(failure_of([] { return find_allocation({{{"LSB_MCPU_HOSTS", "a 1 b"}}}); }), "LSB_MCPU_HOSTS"));
}

TEST_CASE("Torque's line for each core is no count of ranks") {
    TemporaryFolder folder;
    const Plan plan =
        plan_for("", "PBS_JOBID=1 PBS_TASKNUM=1 PBS_NODEFILE=" + folder.write("nodes", "n1\nn1\nn1\nn2\nn2\nn2\n"));
    CHECK_FALSE(plan.nodes.at(1).ranks);
    CHECK(plan.hosts.at(1).scheduler_index == 3);
}

TEST_CASE("srun is asked for every GPU that the chosen nodes hold") {
    const std::string details =
        "   JOB_GRES=gpu:11\n     Nodes=n1 CPU_IDs=0 Mem=1 GRES=gpu:a100:2(IDX:0,3),gpu:v100:6(IDX:1-2,4-7),nic:1\n"
        "     Nodes=n[2-3] CPU_IDs=0 Mem=1 GRES=gpu:3(IDX:0-2)\n";
    const auto command = [&](const char* flags, const Strings& extra) {
        const StarterInput input = starter_input(plan_for(flags, batch), {.launcher_arguments = extra}, {}, "dlaunch");
        return join(srun_commands(input, details).at(0).words, " ");
    };
    CHECK(mentions(command("", {}), " --gpus=11 dlaunch"));
    CHECK(mentions(command("--exclude n1", {"--overlap"}), "--overlap --gpus-per-node=3 --nodelist=n2"));
    CHECK(mentions(failure_of([&] { return command("", {"--overlap"}); }), "different numbers of GPUs"));
}

TEST_CASE("each scheduler is known by its own variables, and has its own job id and starter") {
    TemporaryFolder folder;
    const std::string nodes = folder.write("nodes", "n1\nn2\n");
    const auto found = [](const std::string& variables) {
        const LaunchContext context{from_assignments(words(variables)), "n1"};
        const Scheduler& scheduler = *find_allocation(context).value().scheduler;
        return fmt::format("{} {} {}", scheduler.name, scheduler_job(context.environment), scheduler.starter->name);
    };
    CHECK(found(std::string{batch}) == "slurm 7 srun");
    CHECK(found("PBS_JOBID=8 PBS_NODEFILE=" + nodes) == "pbs 8 pbsdsh");
    CHECK(found("LSB_JOBID=9 LSB_DJOB_HOSTFILE=" + nodes) == "lsf 9 blaunch");
    CHECK(found("SGE_ROOT=/sge JOB_ID=10 PE_HOSTFILE=" + nodes) == "sge 10 qrsh");
    CHECK(scheduler_job({{"JOB_ID", "10"}}).empty());
}

TEST_CASE("an unknown starter is an error, also where none is needed") {
    const std::string known = "takes one of auto, local, ssh, srun, pbsdsh, blaunch, qrsh, not";
    CHECK(mentions(failure_of([] { return plan_for("--launcher flux --hosts a", ""); }), "--launcher " + known));
    CHECK(mentions(failure_of([] { return plan_for("--standalone", "DLAUNCH_LAUNCHER=flux"); }),
                   "DLAUNCH_LAUNCHER " + known));
    CHECK(mentions(failure_of([] { return find_starter("flux"); }), "there is no starter 'flux'"));
}

TEST_CASE("a scheduler's starter is refused in another scheduler's job") {
    CHECK(mentions(failure_of([] { return plan_for("--launcher qrsh", batch); }), "works only inside a job of its"));
    CHECK(plan_for("--launcher srun --hosts n2", batch).spec.slurm_variables);
    CHECK_FALSE(plan_for("--launcher ssh --hosts n2", batch).spec.slurm_variables);
}

TEST_CASE("srun's output tells which host's agent has failed") {
    const StarterCommand srun = srun_commands({.hosts = {{"n1"}, {"n2"}}}, "").at(0);
    CHECK(srun.failed_hosts("note\nsrun: error: n2: task 1: Exited with exit code 2\n") == "n2");
    CHECK_FALSE(srun.failed_hosts("srun: error: Unable to create step\n"));
}
