#include "launcher/plan/plan.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

struct Planned {
    Options options;
    Plan plan;
};

Planned planned(const std::string& flags, const Environment& environment = {}) {
    Options options = interpret(read_command_line(words(flags + " train"), environment), environment, starter_names());
    Plan plan = make_plan(options, {environment, "n1"}, nullptr);
    return {std::move(options), std::move(plan)};
}

Environment variables_in(const std::string& text) { return from_assignments(words(text)); }

/// "a:2 b:1". It also checks that the agents are told what the plan shows.
std::string layout_of(const Plan& plan) {
    std::vector<std::string> parts;
    for (const PlannedNode& node : plan.nodes) {
        if (plan.mode == Plan::Mode::fan_out)
            CHECK(fixed_count(spec_for_node(plan, static_cast<int>(parts.size())).ranks) == node.ranks);
        parts.push_back(fmt::format("{}:{}", node.host, node.ranks.value_or(0)));
    }
    if (plan.mode == Plan::Mode::alone) CHECK(fixed_count(plan.spec.ranks) == plan.nodes.front().ranks);
    return join(parts, " ");
}

std::string refusal_of(const std::string& flags, const Environment& environment = {}) {
    return failure_of([&] { return planned(flags, environment); });
}

Environment srun_task(const std::string& tasks_per_node, int node, int rank) {
    return variables_in(
        fmt::format("SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2] SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[1-2] "
                    "SLURM_STEP_TASKS_PER_NODE={} SLURM_NODEID={} SLURM_PROCID={} SLURM_LOCALID=0",
                    tasks_per_node, node, rank));
}

std::vector<std::string> starter_arguments(const std::string& flags, const Environment& environment) {
    const auto [options, plan] = planned(flags, environment);
    return starter_input(plan, options, environment, "/dlaunch").user_arguments;
}

}  // namespace

TEST_CASE("-n is dealt out to the hosts") {
    const auto [flags, layout] = GENERATE(table<std::string, std::string>({
        {"-n 3", "n1:3"},
        {"-n 3 -N 8", "n1:3"},
        {"-n 1 --include localhost:2,3", "n1:1"},
        {"-n 8 -H a:4,b:4", "a:4 b:4"},
        {"-n 6 -H a:4,b:4,c:4", "a:4 b:2"},
        {"-n 4 -H a,b", "a:2 b:2"},
        {"-n 2 -H b,a,a", "b:1 a:1"},
        {"-n 6 -H a:2,b,c", "a:2 b:2 c:2"},
        {"-n 5 -N 2 -H a,b,c,d", "a:2 b:2 c:1"},
        {"-n 4 -N 2 -H a:8,b:1", "a:2 b:2"},
        {"-n 2 --per-node -H a,b,c", "a:1 b:1"},
        {"-n 4 --nnodes 2 -H a:4,b:4,c:4", "a:2 b:2"},
        {"-n 5 --nnodes 2 -H a:1,b:4", "a:1 b:4"},
        {"-n 9 --oversubscribe -H a:4,b:2", "a:6 b:3"},
        {"-n 4 -H a:4,b:4 --exclude a", "b:4"},
        {"-n 4 --spares 1 -H a:2,b:2,c:1,d:8", "a:2 b:2 d:2"},
        {"-n 4 --spares 1 -H a,b,c", "a:2 b:2 c:2"},
        {"-n 3 -N 2 --launcher local", "n1:2 n1:1"},
    }));
    CAPTURE(flags);
    const Plan plan = planned(flags).plan;
    CHECK(layout_of(plan) == layout);
    CHECK(plan.spec.members + plan.spec.recovery.spares == std::ssize(plan.nodes));
    CHECK(plan.warnings.empty());
}

TEST_CASE("a remainder among hosts without slots earns a warning") {
    const auto [flags, layout, warning] = GENERATE(table<std::string, std::string, std::string>({
        {"-n 5 -H a,b", "a:3 b:2", "the first gets 3 and the rest 2"},
        {"-n 2 -H a,b,c", "a:1 b:1", "the first 2 get 1 and the rest 0"},
    }));
    const Plan plan = planned(flags).plan;
    CHECK(layout_of(plan) == layout);
    CHECK(mentions(join(plan.warnings, "\n"), warning));
}

TEST_CASE("a total that the nodes cannot hold is refused") {
    const auto [flags, reason] = GENERATE(table<std::string, std::string>({
        {"-n 9 -H a:4,b:4", "more than the 8 slots of 2 hosts (a, b)"},
        {"-n 3 --include localhost:2,3", "more than the 2 slots"},
        {"-n 64 -N 8", "needs 8 nodes, but there is only 1 host"},
        {"-n 8 -ppn 2 -hosts a,b", "needs 4 nodes, but there are only 2 hosts"},
        {"-n 5000", "at most 4096 ranks"},
        {"-n 3 --spares 1 -H a:2,b:2,c:2", "a spare could not stand in"},
        {"-n 4 --spares 1 -H a:2,b:2,c:1", "too few other hosts have the 2 slots"},
        {"-n 4 -N 2 --node-rank 0 --master-addr a", "is for 2 nodes, but the job has 1,"},
        {"-n 5 --nnodes 2 --rdzv-endpoint a", "this peer has no node rank"},
    }));
    const std::string error = refusal_of(flags);
    CAPTURE(flags, error);
    CHECK(mentions(error, reason));
}

TEST_CASE("-n is dealt out in each scheduler's allocation, whatever its CPU slots") {
    TemporaryFolder folder;
    const std::string pbs_file = folder.write("pbs", "n1\nn1\nn2\nn2\nn3\nn3\n");
    const std::string sge_file = folder.write("sge", "n1 2 q UNDEFINED\nn2 2 q UNDEFINED\nn3 2 q UNDEFINED\n");
    const std::vector<Environment> allocations{
        variables_in("SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-3] SLURM_TASKS_PER_NODE=2(x3)"),
        {{"PBS_JOBID", "7"}, {"PBS_NODEFILE", pbs_file}},
        {{"LSB_JOBID", "7"}, {"LSB_MCPU_HOSTS", "n1 2 n2 2 n3 2"}},
        {{"JOB_ID", "7"}, {"PE_HOSTFILE", sge_file}},
    };
    for (const Environment& allocation : allocations) {
        CAPTURE(to_assignments(allocation));
        CHECK(layout_of(planned("-n 12", allocation).plan) == "n1:4 n2:4 n3:4");
        CHECK(layout_of(planned("-n 12 -N 8", allocation).plan) == "n1:8 n2:4");
        CHECK(layout_of(planned("-n 8 -N 8", allocation).plan) == "n1:8");
        CHECK(mentions(refusal_of("-n 32 -N 8", allocation), "needs 4 nodes"));
    }
}

TEST_CASE("a job keeps its total when a sweep moves it") {
    auto [options, plan] = planned("-n 2 -H a:4,b:1,c:8");
    REQUIRE(names_of(plan.candidates) == words("a c"));
    move_to_hosts(options, {plan.candidates.back()}, plan);
    CHECK(layout_of(plan) == "c:2");
    CHECK(names_of(planned("-n 3 -N 2 -H a,b,c").plan.candidates) == words("a b"));
}

TEST_CASE("peers and tasks take their share of -n") {
    const auto share = [](const std::string& flags, const Environment& environment = {}) {
        return fixed_count(planned(flags, environment).plan.spec.ranks);
    };
    CHECK(share("-n 8 --nnodes 2 --rdzv-endpoint a") == 4);
    CHECK(share("-n 5 --nnodes 2 --node-rank 0 --master-addr a") == 3);
    CHECK(share("-n 5 --nnodes 2 --node-rank 1 --master-addr a") == 2);
    CHECK(share("-n 5 -N 4", srun_task("1(x2)", 1, 1)) == 1);
    CHECK(share("-n 4", srun_task("2(x2)", 1, 2)) == 1);
    CHECK(mentions(refusal_of("-n 8", srun_task("2(x2)", 1, 2)), "each of the 4 tasks is one rank"));
    CHECK(mentions(refusal_of("-n 1", srun_task("1(x2)", 1, 1)), "at most 1 node, but the job has 2,"));
}

TEST_CASE("mpirun's default hostfile counts only where dlaunch is in mpirun's place") {
    TemporaryFolder folder;
    const std::string name = GENERATE("OMPI_MCA_orte_default_hostfile", "I_MPI_HYDRA_HOST_FILE", "HYDRA_HOST_FILE");
    Environment environment{{name, folder.write("hosts", "a:2\nb\n")}, {"I_MPI_PERHOST", "3"}};
    CHECK(layout_of(planned("-n 5", environment).plan) == "a:2 b:3");
    CHECK(layout_of(planned("-n 5 -H c", environment).plan) == "c:5");
    CHECK(layout_of(planned("-n 5 --standalone", environment).plan) == "n1:5");

    const Plan without_total = planned("", environment).plan;
    CHECK(without_total.mode == Plan::Mode::alone);
    CHECK(mentions(join(without_total.warnings, "\n"), name + " counts only with a flag of mpirun's"));

    environment["K_MPI_JOB_ROLE"] = "launcher";
    CHECK(layout_of(planned("", environment).plan) == "a:2 b:3");
    environment["PRTE_MCA_prte_default_hostfile"] = "other";
    CHECK(mentions(refusal_of("", environment), "name different hostfiles"));
    CHECK(mentions(refusal_of("-n 1", {{name, "/absent"}}), name + " names '/absent', which is not a file"));
}

TEST_CASE("mpirun's arguments for ssh reach ssh, and no other starter") {
    const Environment inherited{{"OMPI_MCA_plm_rsh_args", "-p 22 -o 'A b'"}};
    CHECK(starter_arguments("-n 2 -H a,b --launcher-arg=-q", inherited) ==
          std::vector<std::string>{"-q", "-p", "22", "-o", "A b"});
    CHECK(starter_arguments("-n 2 -H a,b -mca plm_rsh_args -4", inherited) == words("-4"));
    CHECK(starter_arguments("--hosts a,b", inherited).empty());
    CHECK(starter_arguments("-n 2 -H a,b", {{"OMPI_MCA_plm_rsh_agent", "/usr/bin/ssh -q : rsh"}}) == words("-q"));
    CHECK(starter_arguments("-n 2 -H a,b", {{"HYDRA_LAUNCHER_EXTRA_ARGS", "--external-launcher"}}).empty());
    CHECK(starter_arguments("-n 2 --launcher srun -mca plm_rsh_args -4",
                            variables_in("SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-2]"))
              .empty());

    const Environment old_operator{{"OMPI_MCA_plm_rsh_agent", "/etc/mpi/kubexec.sh"}};
    CHECK(mentions(refusal_of("-n 2 -H a,b", old_operator), "logs in only with ssh"));
    CHECK(starter_arguments("-n 2 -H a,b --launcher ssh", old_operator).empty());
}
