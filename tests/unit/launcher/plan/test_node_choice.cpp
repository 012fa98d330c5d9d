#include <map>

#include "launcher/plan/sweep_plan.hpp"
#include "launcher/schedulers/slurm.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/dice.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;
using Nodes = std::vector<std::size_t>;
using Fit = NodeChoice::Fit;

namespace {

NodeRequest wants(std::size_t nodes, std::optional<int> gpus, const std::string& hosts = "a b c") {
    NodeRequest request{.least = nodes, .most = nodes};
    for (const std::string& host : words(hosts)) request.options.push_back({host, gpus});
    return request;
}

/// A launcher's claim, whose agent has looked at its node.
Claim runs(const std::string& job, const std::string& host, const std::string& taken,
           const std::string& granted = "0 1 2 3") {
    return {.job = job, .holder = job, .nodes = {{.host = host, .use = GpuUse{0, words(taken), words(granted)}}}};
}

Claim starts(const std::string& job, const std::string& host, std::optional<int> gpus, bool chosen = false) {
    return {.job = job, .holder = job, .nodes = {{host, gpus, chosen}}};
}

/// A command in a Slurm job of n1 to n3, on n1.
struct Command {
    explicit Command(const std::string& arguments, const std::string& more = "")
        : context{from_assignments(words("SLURM_JOB_ID=7 SLURM_JOB_NODELIST=n[1-3] SLURMD_NODENAME=n1 " + more)), "n1"},
          options{interpret(read_command_line(words(arguments + " true"), {}), {}, starter_names())},
          plan{make_plan(options, context, nullptr)},
          request{request_nodes(plan, options, context.environment, [] { return Environment{}; })} {}

    void choose(const std::vector<Claim>& claims) {
        REQUIRE(request);
        warning = follow_choice(*request, choose_nodes(*request, claims), options, plan);
    }

    LaunchContext context;
    Options options;
    Plan plan;
    std::optional<NodeRequest> request;
    std::string warning;
};

}  // namespace

TEST_CASE("a job takes the first empty nodes, before any that only has room") {
    CHECK(choose_nodes(wants(2, 1), {}).nodes == Nodes{0, 1});
    const NodeChoice choice = choose_nodes(wants(2, 1), {starts("x", "a", 1)});
    CHECK(choice.nodes == Nodes{1, 2});
    CHECK((choice.fit == Fit::now && !choice.is_provisional && !choice.has_company));
}

TEST_CASE("a node has room if its GPUs suffice, which only an agent or the scheduler can tell") {
    std::vector<Claim> claims{starts("x", "a", 2), starts("y", "b", 2)};
    NodeRequest request = wants(1, 2, "a b");
    CHECK(choose_nodes(request, claims).is_provisional);
    claims[0] = runs("x", "a", "0 1", "0 1");
    CHECK(choose_nodes(request, claims).is_provisional);
    request.options[1].granted = 4;
    const NodeChoice choice = choose_nodes(request, claims);
    CHECK(choice.nodes == Nodes{1});
    CHECK((choice.fit == Fit::now && !choice.is_provisional && choice.has_company && choice.leaves_gpus));
}

TEST_CASE("a job that does not fit gets the least busy nodes, and one that never could does not wait") {
    const std::vector<Claim> claims{runs("x", "a", "0 1 2 3"), runs("y", "b", "0 1 2")};
    const NodeChoice choice = choose_nodes(wants(1, 2, "a b"), claims);
    CHECK((choice.fit == Fit::later && choice.nodes == Nodes{1} && choice.holders == Strings{"x", "y"}));
    CHECK(choose_nodes(wants(1, std::nullopt, "b"), claims).fit == Fit::later);
    NodeRequest large = wants(1, 5, "a b");
    CHECK(choose_nodes(large, claims).fit == Fit::impossible);
    large.oversubscribe = true;
    CHECK(choose_nodes(large, claims).fit == Fit::later);
}

TEST_CASE("jobs without GPUs take a node each, and are not in the way of jobs with GPUs") {
    CHECK(choose_nodes(wants(1, 2, "a"), {runs("x", "a", "", "")}).fit == Fit::later);
    CHECK(choose_nodes(wants(1, 0, "a"), {starts("x", "a", 0)}).fit == Fit::later);
    CHECK(choose_nodes(wants(1, 4, "a"), {starts("x", "a", 0)}).fit == Fit::now);
    CHECK(choose_nodes(wants(1, 0, "a"), {runs("x", "a", "0 1 2 3")}).fit == Fit::now);
}

TEST_CASE("chosen GPUs must be free themselves") {
    NodeRequest request = wants(1, 1, "a");
    request.options[0].positions = {1};
    CHECK(choose_nodes(request, {runs("x", "a", "5", "4 5 6")}).fit == Fit::later);
    CHECK(choose_nodes(request, {runs("x", "a", "4", "4 5 6")}).fit == Fit::now);
    CHECK(choose_nodes(request, {runs("x", "a", "4", "4 5 6"), starts("y", "a", 1)}).is_provisional);
    CHECK(choose_nodes(wants(1, 1, "a"), {runs("x", "a", "0"), starts("y", "a", 1, true)}).is_provisional);
}

TEST_CASE("an agent's claim counts for its host, but not beside its launcher's") {
    Claim of_agent = runs("x", "a", "0 1");
    of_agent.devices = {"0", "1"};
    CHECK(choose_nodes(wants(1, 3, "a"), {of_agent}).fit == Fit::later);
    CHECK(choose_nodes(wants(1, 2, "a"), {of_agent, of_agent}).fit == Fit::now);
    CHECK(choose_nodes(wants(1, 2, "a"), {of_agent, runs("x", "a", "0 1")}).fit == Fit::now);
}

TEST_CASE("jobs that are let in never ask more of a node than it has, and none that fits is kept out") {
    for (unsigned seed = 0; seed < 200; ++seed) {
        Dice dice{seed};
        std::map<std::string, int> free{{"a", 8}, {"b", 4}, {"c", 2}};
        const std::map<std::string, int> granted = free;
        std::vector<Claim> claims;
        for (int job = 0; job < 8; ++job) {
            const int gpus = 1 + dice.below(4);
            const int nodes = 1 + dice.below(2);
            NodeRequest request = wants(static_cast<std::size_t>(nodes), gpus);
            for (NodeOption& option : request.options) option.granted = granted.at(option.host);
            const NodeChoice choice = choose_nodes(request, claims);
            const auto with_room = std::ranges::count_if(free, [&](const auto& node) { return node.second >= gpus; });
            REQUIRE((choice.fit == Fit::now) == (with_room >= nodes));
            if (choice.fit != Fit::now) continue;
            claims.push_back({.job = std::to_string(job)});
            for (const std::size_t node : choice.nodes) {
                claims.back().nodes.push_back({request.options[node].host, gpus});
                REQUIRE((free[request.options[node].host] -= gpus) >= 0);
            }
        }
    }
}

TEST_CASE("a plan for this node alone moves to a free one") {
    Command command{"--nnodes 1 --nproc-per-node 2"};
    REQUIRE(command.plan.mode == Plan::Mode::alone);
    command.choose({starts("x", "", 2)});
    CHECK(command.plan.mode == Plan::Mode::fan_out);
    CHECK(names_of(command.plan.hosts) == Strings{"n2"});
    CHECK(!command.plan.beside_other_jobs);
}

TEST_CASE("a plan with GPUs that the user has listed stays on its nodes") {
    CHECK(Command{"--nnodes 1", "CUDA_VISIBLE_DEVICES=1"}.request.value().options.size() == 1);
    CHECK(Command{"--nnodes 2 -x CUDA_VISIBLE_DEVICES=1"}.request.value().options.size() == 2);
}

TEST_CASE("a plan from which the user has hidden the GPUs stays, and asks for none") {
    const auto stays = [](Command command) {
        command.choose({starts("x", "", 2)});
        return command.plan.mode == Plan::Mode::alone && command.request.value().options.at(0).gpus == 0;
    };
    CHECK(stays(Command{"--nnodes 1", "CUDA_VISIBLE_DEVICES="}));
    CHECK(stays(Command{"--nnodes 1", "CUDA_VISIBLE_DEVICES=-1"}));
    CHECK(stays(Command{"--nnodes 1 -x CUDA_VISIBLE_DEVICES="}));

    const Command plain{"--nnodes 1", "CUDA_VISIBLE_DEVICES=NoDevFiles"};
    const Environment& from_slurm = plain.context.environment;
    CHECK(request_nodes(plain.plan, plain.options, from_slurm, [&] { return from_slurm; }).value().options.size() == 3);
}

TEST_CASE("a plan overlaps no step if one of its nodes has the user's") {
    for (const bool has_step : {false, true}) {
        Command command{"--nproc-per-node 1"};
        for (NodeOption& option : command.request.value().options) option.granted = 4;
        command.request.value().options[1].has_step = has_step;
        command.choose({runs("x", "", "0")});
        CHECK(command.plan.beside_other_jobs == !has_step);
    }
}

TEST_CASE("a job does not leave GPUs for a node that is known to have none") {
    NodeRequest request = wants(1, std::nullopt, "a b");
    request.options[1].granted = 0;
    const NodeChoice choice = choose_nodes(request, {runs("x", "a", "0 1 2 3")});
    CHECK((choice.fit == Fit::later && choice.nodes == Nodes{0}));
    request.options[0].granted = 0;
    const NodeChoice without_gpus = choose_nodes(request, {starts("x", "a", 1)});
    CHECK((without_gpus.nodes == Nodes{1} && !without_gpus.left_gpu_node));
}

TEST_CASE("a job fills its first node before one whose GPUs nobody has counted") {
    NodeRequest request = wants(1, 2, "a b");
    request.only_agents_count = true;
    CHECK(choose_nodes(request, {starts("x", "a", 2)}).is_provisional);
    CHECK(choose_nodes(request, {runs("x", "a", "0 1")}).nodes == Nodes{0});
    const NodeChoice choice = choose_nodes(request, {runs("x", "a", "0 1 2")});
    CHECK((choice.nodes == Nodes{1} && choice.left_gpu_node == 0U && !choice.is_provisional));
}

TEST_CASE("peers without an id that meet at different hosts are different jobs") {
    const auto claim_id = [](const std::string& arguments) {
        const Options options =
            interpret(read_command_line(words("--nnodes 2 " + arguments + " true"), {}), {}, starter_names());
        Plan plan = make_plan(options, {{}, "n1"}, nullptr);
        take_part_in_sweep({}, plan);
        return plan.spec.claim_id;
    };
    CHECK(claim_id("--node-rank 1 --master-addr n2") != claim_id("--node-rank 1 --master-addr n3"));
    CHECK(claim_id("--node-rank 1 --master-addr n1") == claim_id("--node-rank 0 --master-addr n1"));
}

TEST_CASE("tasks of one node wait only if they see the same GPUs") {
    const auto waits = [](const std::string& variables) {
        Plan plan{.mode = Plan::Mode::peer};
        plan.spec.members = plan.spec.tasks_here = 2;
        plan.spec.waits_for_gpus = true;
        take_part_in_sweep(from_assignments(words(variables)), plan);
        CHECK(plan.warnings.empty() == plan.spec.waits_for_gpus);
        return plan.spec.waits_for_gpus;
    };
    CHECK(waits(""));
    CHECK(waits("CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_ON_NODE=2"));
    CHECK(!waits("CUDA_VISIBLE_DEVICES=1"));
    CHECK(!waits("CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_PER_TASK=2"));
}

TEST_CASE("an elastic plan shrinks to the free nodes, by its multiple and with its spares") {
    const std::vector<Claim> claims{runs("x", "n2", "", "")};
    Command elastic{"--nnodes 1:3"};
    elastic.choose(claims);
    CHECK(names_of(elastic.plan.hosts) == Strings{"n1", "n3"});
    CHECK((elastic.plan.spec.members == 2 && elastic.warning.empty()));

    Command with_spare{"--nnodes 1:2 --spares 1"};
    with_spare.choose(claims);
    CHECK((with_spare.plan.spec.members == 1 && with_spare.plan.hosts.size() == 2));
    CHECK(Command{"--nnodes 1:3 --node-multiple 2"}.request.value().least == 2);
}

TEST_CASE("Slurm tells each node's GPUs, and where other steps run") {
    const auto nodes = read_slurm_nodes(
        "JobId=7\n  Nodes=n[1-2] CPU_IDs=0 Mem=1 GRES=gpu:4(IDX:0-3)\n  Nodes=n3 CPU_IDs=0 Mem=1 GRES=\n",
        "StepId=7.batch NodeList=n1\nStepId=7.0 NodeList=n1\nStepId=7.1 State=RUNNING NodeList=n[2,9] Nodes=2\n"
        "StepId=7.2 State=PENDING NodeList=(null)\n",
        {{"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", "0"}});
    REQUIRE(nodes.size() == 3);
    CHECK((nodes.at("n1").gpus == 4 && !nodes.at("n1").has_step));
    CHECK((nodes.at("n2").has_step && nodes.at("n3").gpus == 0));
}
