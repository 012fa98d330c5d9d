#include "launcher/fan_out/forwarded_environment.hpp"
#include "launcher/plan/plan.hpp"
#include "launcher/schedulers/flux.hpp"
#include "launcher/schedulers/process_manager.hpp"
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
    CHECK(outcome("--hosts a,b,c --node-rank 0", batch) == "fan-out hosts 3");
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

TEST_CASE("tasks meet through etcd only if the job may have other peers") {
    const auto uses_etcd = [](std::string_view size) {
        const std::string flags = fmt::format("--rdzv-backend etcd --rdzv-endpoint head --nnodes {}", size);
        return plan_for(flags, fmt::format("{}{}", batch, step)).spec.rendezvous.etcd.has_value();
    };
    CHECK_FALSE(uses_etcd("2"));
    CHECK(uses_etcd("4"));
    CHECK(uses_etcd("1:2"));
    CHECK(uses_etcd("1 --spares 1"));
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

TEST_CASE("of the tasks of blaunch, only the first starts the whole job") {
    TemporaryFolder folder;
    std::filesystem::permissions(folder.write("blaunch", ""), std::filesystem::perms::owner_all);
    const auto task = [&](const char* hosts, int number) {
        return fmt::format("LSB_JOBID=1 LSB_DJOB_HOSTFILE={} LSF_PM_TASKID={} PATH={}", folder.write("hosts", hosts),
                           number, std::string{folder.path()});
    };
    CHECK(outcome("", task("n1\nn2\n", 1)) == "fan-out lsf 2");
    for (const char* flags : {"", "--hosts n1,n2"})
        CHECK(mentions(failure_of([&] { return plan_for(flags, task("n1\nn2\n", 2)); }), "leave blaunch out"));
    CHECK(outcome("--nnodes 2 --node-rank 1 --master-addr n2", task("n1\nn2\n", 2)) == "peer flags 2");
    CHECK(outcome("", task("n1\nn1\n", 2)) == "alone lsf 1");
}

TEST_CASE("the tasks of MVAPICH's mpirun_rsh and of jsrun are one job") {
    for (const char* prefix : {"MV2_COMM_WORLD", "JSM_NAMESPACE"})
        CHECK(outcome("", fmt::format("{0}_RANK=3 {0}_SIZE=6 {0}_LOCAL_RANK=1 {0}_LOCAL_SIZE=2", prefix)) ==
              "peer mpi 3");
}

TEST_CASE("what a scheduler or systemd says of the launcher's process stays on its host") {
    const ForwardedEnvironment forwarded = sort_for_forwarding(from_assignments(words(
        "CUDA_VISIBLE_DEVICES1=2 LSF_PM_TASKID=1 LSB_BIND_CPU_LIST=0 NOTIFY_SOCKET=@a LISTEN_FDS=1 LISTEN_PORT=5")));
    CHECK(forwarded.overriding == Environment{{"LISTEN_PORT", "5"}});
    CHECK(forwarded.fallback.empty());
}

TEST_CASE("a node rank that the script expanded before srun is pointed out") {
    const std::string second =
        fmt::format("SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] SLURM_PROCID=1 SLURM_NODEID=1{}", step);
    CHECK(mentions(plan_for("--node-rank 0 --master-addr n1", second).warnings.at(0), "expanded before srun"));
    for (const char* flags : {"--node-rank 1 --master-addr n1", "--node-rank 0 --rdzv-backend c10d --rdzv-endpoint n1"})
        CHECK(plan_for(flags, second).warnings.empty());
}

TEST_CASE("a step that is only a part of the job says that the others must run beside it") {
    const Plan plan = plan_for("--nnodes 4 --node-rank 0 --master-addr n1", fmt::format("{}{}", batch, step));
    CHECK(mentions(plan.spec.start_advice, "this srun started only 2 of the 4 nodes"));
}

TEST_CASE("a port, a URL or a GPU's index in a list of hosts is explained") {
    TemporaryFolder folder;
    const auto error = [](const std::string& flags) { return failure_of([&] { return plan_for(flags, ""); }); };
    CHECK(mentions(error("--hosts a:8088"), "--launcher-arg=-pPORT"));
    CHECK(mentions(plan_for("--hosts a:2222", "").warnings.at(0), "a gets 2222 ranks"));
    CHECK(mentions(error("--hosts ssh://a"), "without 'ssh://'"));
    CHECK(mentions(error("--hostfile " + folder.write("hosts", "tcp6://[fd00::1]\n")), "without 'tcp6://'"));
    CHECK(mentions(error("--hosts a:2 --include a:2,3"), "A slot is a GPU's index"));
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
        "   JOB_GRES=gpu:11\n     Nodes=n1 CPU_IDs=0 Mem=1 GRES=gpu:a100:2(IDX:0,3),gpu:v100:6(IDX:1-2,4-7)\n"
        "     Nodes=n[2-3] CPU_IDs=0 Mem=1 GRES=gpu:3(IDX:0-2)\n";
    const auto command = [&](const char* flags, const Strings& extra) {
        const StarterInput input = starter_input(plan_for(flags, batch), {.launcher_arguments = extra}, {}, "dlaunch");
        return join(srun_commands(input, details).at(0).words, " ");
    };
    CHECK(mentions(command("", {}), " --gpus=11 --exclude=n3 dlaunch"));
    CHECK(mentions(command("--exclude n1", {"--overlap"}), "--overlap --gpus-per-node=3 --nodelist=n2"));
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
    const std::string known = "takes one of auto, local, ssh, flux, srun, pbsdsh, blaunch, qrsh, not";
    CHECK(mentions(failure_of([] { return plan_for("--launcher pdsh --hosts a", ""); }), "--launcher " + known));
    CHECK(mentions(failure_of([] { return plan_for("--standalone", "DLAUNCH_LAUNCHER=pdsh"); }),
                   "DLAUNCH_LAUNCHER " + known));
    CHECK(mentions(failure_of([] { return find_starter("pdsh"); }), "there is no starter 'pdsh'"));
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

TEST_CASE("listed hosts of an allocation are started through its scheduler, under its names") {
    TemporaryFolder folder;
    const std::filesystem::path srun = folder.write("srun", "");
    std::filesystem::permissions(srun, std::filesystem::perms::owner_all);
    const std::string job = fmt::format("{} PATH={}", batch, srun.parent_path().string());
    const auto start = [&](const std::string& flags, const std::string& variables) {
        const Plan plan = plan_for(flags, variables);
        return fmt::format("{} {} {}", plan.starter->name, join(names_of(plan.hosts), ","), join(plan.warnings, ""));
    };
    CHECK(start("--hosts n2:1,n1:1", job) == "srun n2,n1 ");
    CHECK(start("--hosts localhost,N2.example.org", job) == "srun n1,n2 ");
    CHECK(start("--hosts n1-ib0,n2-ib0.example.org", job) == "srun n1,n2 ");
    CHECK(start("--hosts n[1-9] --include n1@n2", job) == "srun n1,n2 ");
    CHECK(start("--hosts n1,n2 --launcher-arg=--overlap", job) == "srun n1,n2 ");
    CHECK(start("--hosts n1,n2 --launcher ssh", job) == "ssh n1,n2 ");
    CHECK(start("--hosts a,b", job) == "ssh a,b ");
    CHECK(start("--hosts n1,n2", "PBS_NODEFILE=/absent") == "ssh n1,n2 ");

    const Options listing = interpret(read_command_line(words("--hosts n1,n2 train"), {}), {}, starter_names());
    const StarterInput input = starter_input(plan_for("--hosts n1,n2", job), listing, {}, "dlaunch");
    CHECK(mentions(join(srun_commands(input, "Nodes=n[1-2] GRES=gpu:2").at(0).words, " "),
                   "--overlap --gpus-per-node=2"));

    CHECK(start("--hosts n2,n1-b", job).starts_with("ssh n2,n1-b n1-b is not in the allocation"));
    CHECK(start("--hosts n2,n3", job).starts_with("ssh n2,n3 n3 is not in the allocation, so"));
    CHECK(start("--hosts n2,n1-2", job).starts_with("ssh n2,n1-2 n1-2 is not in the allocation"));
    CHECK(start("--hosts n1,me@n2", job).starts_with("ssh n1,n2 n2 has a user or a port"));
    CHECK(start("--hosts n1,n2 --launcher-arg=-4", job).starts_with("ssh n1,n2 --launcher-arg=-4 looks like"));
    CHECK(start("--hosts n1,n2", std::string{batch} + " PATH=/absent").starts_with("ssh n1,n2 srun is not in PATH"));
    CHECK(mentions(failure_of([&] { return start("--hosts n2,n2-ib --launcher srun", job); }), "under two names"));
}

TEST_CASE("of several tasks that are given a list of hosts, only the first starts the job") {
    const std::string first = fmt::format("{}{}", batch, step);
    for (const char* flags : {"--hosts n1,n2", "--hosts n1,n2 --nnodes 1", "--hosts n1,n2 --launcher ssh"}) {
        CHECK(plan_for(flags, first, {.slurm_step = "0", .parent_is_slurm = true}).inside_task);
        CHECK(mentions(failure_of([&] { return plan_for(flags, open_mpi); }), "would start the whole job"));
    }
    CHECK(mentions(plan_for("--launcher local", first).warnings.at(0), "runs a job of its own"));
}

TEST_CASE("--nnodes may count tasks, as with one torchrun for each") {
    const std::string task =
        fmt::format("{} SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[1-2] SLURM_STEP_TASKS_PER_NODE=2(x2)", batch);
    CHECK(plan_for("--nnodes 4 --nproc-per-node 1", task).spec.task);
    const AgentSpec spec = plan_for("--nnodes 4 --nproc-per-node 2 --rdzv-endpoint n1", task).spec;
    CHECK((!spec.task && spec.members == 4 && spec.ranks.given == 2));
    CHECK(mentions(failure_of([&] { return plan_for("--nnodes 3", task); }), "one of 4 tasks on 2 nodes"));
}

TEST_CASE("the variables of PALS mean mpiexec only where srun cannot have set them") {
    constexpr std::string_view pals = " PALS_RANKID=0 PALS_LOCAL_RANKID=0 PALS_APID=7.0 PMI_RANK=0 PMI_SIZE=2";
    CHECK(outcome("", fmt::format("{}{}{} PMI_LOCAL_SIZE=1", batch, step, pals)) == "peer slurm 2");
    CHECK(outcome("", fmt::format("{}{}", batch, pals)) == "fan-out slurm 2");
    CHECK(outcome("", fmt::format("{}{} PALS_LOCAL_SIZE=1", batch, pals)) == "peer mpi 2");
    CHECK(outcome("", pals) == "peer mpi 2");
}

TEST_CASE("tasks are warned where their starter ends them all for a loss that the job should outlive") {
    const auto warning = [](const std::string& flags, const std::string& variables) {
        return join(plan_for(flags, variables).warnings, "");
    };
    const std::string mpirun =
        "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=1";
    CHECK(mentions(warning("--spares 1", mpirun), "--hosts"));
    CHECK(warning("", mpirun).empty());
    const std::string task = fmt::format("{}{} SLURM_OOM_KILL_STEP=1", batch, step);
    CHECK(mentions(warning("--max-restarts 1", task), "--oom-kill-step=0"));
    CHECK(warning("", task).empty());
}

namespace {

/// What each srun for hosts n1 and n2 is told after the options that never change.
Strings srun_options(const std::string& variables, const std::string& details) {
    const StarterInput input{.hosts = {{"n1"}, {"n2"}},
                             .whole_allocation = true,
                             .environment = from_assignments(words(variables)),
                             .executable = "dlaunch"};
    Strings options;
    for (const StarterCommand& command : srun_commands(input, details))
        options.push_back(join({std::ranges::find(command.words, "--no-kill") + 1, command.words.end() - 3}, " "));
    return options;
}

}  // namespace

TEST_CASE("the agents' step overlaps when srun would have it so, or when it must") {
    const std::string details = "Nodes=n[1-2] GRES=gpu:2(IDX:0-1)";
    for (const char* variables :
         {"SLURM_OVERLAP=1", "SLURM_OVERLAP=", "SLURM_OVERLAP=Yes", "SLURM_PTY_PORT=1 SLURM_STEP_ID=0"})
        CHECK(srun_options(variables, details) == Strings{"--overlap --gpus-per-node=2"});
    for (const char* variables : {"SLURM_OVERLAP=0", "SLURM_OVERLAP=no", "SLURM_PTY_PORT=1 SLURM_STEP_ID=-6",
                                  "SLURM_PTY_PORT=1 SLURM_STEP_ID=4294967290"})
        CHECK(srun_options(variables, details) == Strings{"--gpus=4"});

    CHECK(
        srun_options("SLURM_OVERLAP=1", "Nodes=n1 GRES=gpu:8(IDX:0-7)\nNodes=n2 GRES=gpu:3(IDX:0-2)") ==
        Strings{"--overlap --gpus-per-node=3 --nodelist=n2", "--overlap --gpus-per-node=8 --exclude=n2 --nodelist=n1"});
    CHECK(mentions(failure_of([] { return srun_options("SLURM_OVERLAP=1 SLURM_GPUS=11 SLURM_JOB_NUM_NODES=2", ""); }),
                   "different numbers of GPUs"));
}

TEST_CASE("a step that names GPUs names the job's other resources too, and never shares of a GPU") {
    CHECK(srun_options("", "Nodes=n[1-2] GRES=gpu:2(IDX:0,3),nic:mlx:2(IDX:0,1),scratch(CNT:100),shard:8(4/4,4/4)") ==
          Strings{"--gpus=4 --gres=nic:mlx:2,scratch:100"});
    CHECK(srun_options("", "Nodes=n1 GRES=gpu:1(IDX:0),nic(CNT:4)\nNodes=n2 GRES=gpu:1(IDX:0),licence(CNT:0)") ==
          Strings{"--gpus=1 --exclude=n1 --nodelist=n2", "--gpus=1 --gres=nic:4 --exclude=n2 --nodelist=n1"});
    CHECK(srun_options("", "Nodes=n[1-2] GRES=shard:3(IDX:0),nic(CNT:1)") == Strings{""});
    CHECK(srun_options("SLURM_GPUS_ON_NODE=1", "") == Strings{"--gpus=2"});
    CHECK(srun_options("SLURM_JOB_ID=7 SLURM_GPUS_ON_NODE=1 SLURM_SHARDS_ON_NODE=3", "") == Strings{""});
    const std::string mps = "SLURM_GPUS_ON_NODE=1 CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=50";
    CHECK(srun_options(mps + " SLURM_JOB_ID=7", "") == Strings{""});
    CHECK(srun_options(mps, "") == Strings{"--gpus=2"});
}

TEST_CASE("the GPUs of an array's other tasks are not counted") {
    const std::string details =
        "JobId=7 ArrayJobId=7 ArrayTaskId=2 JobName=a\n  Nodes=n[1-2] GRES=gpu:1(IDX:3)\n\n"
        "JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=a\n  Nodes=n[1-2] GRES=gpu:3(IDX:0-2)\n";
    CHECK(srun_options("SLURM_JOB_ID=7", details) == Strings{"--gpus=2"});
}

TEST_CASE("a kill for memory does not end the agents' step") {
    CHECK(srun_commands({.hosts = {{"n1"}}}, "").at(0).set == Environment{{"SLURM_OOM_KILL_STEP", "0"}});
}

TEST_CASE("tasks of flux run are peers") {
    const auto task = [](int rank, int local_rank, int size, int nodes) {
        return fmt::format(
            "FLUX_URI=local:///x FLUX_JOB_ID=ƒ3g47tSj FLUX_TASK_RANK={0} FLUX_TASK_LOCAL_ID={1} FLUX_JOB_SIZE={2} "
            "FLUX_JOB_NNODES={3} PMI_FD=12 PMI_RANK={0} PMI_SIZE={2}",
            rank, local_rank, size, nodes);
    };
    CHECK(outcome("", task(0, 0, 1, 1)) == "alone flux 1");
    CHECK(outcome("", task(1, 0, 2, 2) + " PALS_RANKID=1 PALS_LOCAL_RANKID=0") == "peer flux 2");
    CHECK(outcome("", task(0, 0, 1, 1) + std::string{open_mpi}) == "peer mpi 2");
    CHECK(outcome("", task(0, 0, 1, 1) + std::string{batch}) == "fan-out slurm 2");
    CHECK(plan_for("", task(0, 0, 1, 1) + std::string{batch}).spec.scheduler_job == "7");
    CHECK(plan_for("", task(1, 0, 2, 2)).spec.node_rank == 1);
    const AgentSpec spec = plan_for("", task(3, 1, 4, 2)).spec;
    CHECK((spec.members == 4 && spec.task.value().rank == 3 && spec.task.value().local_rank == 1));
    CHECK(spec.job_id == "flux-ƒ3g47tSj");
    CHECK(mentions(failure_of([&] { return plan_for("--nproc-per-node 4", task(3, 1, 4, 2)); }),
                   "flux run --tasks-per-node=1 dlaunch"));
    CHECK(mentions(failure_of([&] { return plan_for("", task(2, 0, 2, 2)); }), "disagree"));
}

TEST_CASE("a Flux job whose nodes cannot be listed is not run on one node in silence") {
    const std::string script = "FLUX_URI=local:///x FLUX_ENCLOSING_ID=ƒ2 PATH=/absent";
    CHECK(mentions(plan_for("", script).warnings.at(0), "only this one is used"));
    CHECK(plan_for("--standalone", script).warnings.empty());
    CHECK(outcome("", script + std::string{batch}) == "fan-out slurm 2");
}

TEST_CASE("a process mapping tells how many tasks share a node") {
    CHECK(count_tasks_beside(1, 3, "(vector,(0,1,2),(1,1,1))") == 2);
    CHECK(count_tasks_beside(2, 3, "(vector,(0,1,2),(1,1,1))") == 1);
    CHECK(count_tasks_beside(0, 5, "(vector,(0,2,1))") == 3);
    CHECK(count_tasks_beside(3, 5, "(vector,(0,2,1))") == 2);
    for (const char* text : {"", "(vector,)", "(vector,(0,0,1))", "(vector,(0,1))", "(vector,(0,1,99999999999))"})
        CHECK_FALSE(count_tasks_beside(0, 2, text));
}

TEST_CASE("an agent that flux exec starts gets its own node's GPUs, not the launcher's") {
    const auto grants = [](const std::string& entries, const Environment& environment) {
        const StarterInput input{.hosts = {{.name = "a", .scheduler_index = 2}, {.name = "b", .scheduler_index = 1}},
                                 .environment = environment};
        Strings lists;
        for (const StarterCommand& command : flux_exec_commands(input, R"({"execution":{"R_lite":[)" + entries + "]}}"))
            lists.push_back(lookup(command.set, "CUDA_VISIBLE_DEVICES").value_or("unset"));
        return lists;
    };
    const std::string cores = R"({"rank":"0-1","children":{"core":"0-3"}})";
    CHECK(grants(cores + R"(,{"rank":"2","children":{"core":"0","gpu":"1,4-6"}})", {}) == Strings{"1,4,5,6", "-1"});
    CHECK(grants(cores, {{"CUDA_VISIBLE_DEVICES", "-1"}}) == Strings{"-1", "-1"});
    CHECK(grants(cores, {}) == Strings{"unset", "unset"});
    for (const char* entries : {"flux: no such key", R"({"rank":0})", R"({"rank":"0-9999999999","children":{}})"})
        CHECK(mentions(failure_of([&] { return grants(entries, {}); }), "cannot tell the job's GPUs"));
}
