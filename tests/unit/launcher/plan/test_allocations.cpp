#include <numeric>

#include "agent/plan/survey.hpp"
#include "launcher/plan/plan.hpp"
#include "rendezvousd/job/job.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/dice.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

namespace {

Plan plan_for(const Strings& arguments, const std::string& variables, const std::string& host) {
    const LaunchContext context{from_assignments(words(variables)), host};
    return make_plan(interpret(read_command_line(arguments, context.environment), context.environment, starter_names()),
                     context, nullptr);
}

Join join_of(const AgentSpec& spec, const std::string& host, int gpus) {
    Join join = make_join(spec, {.ranks = spec.task ? 1 : fixed_count(spec.ranks).value_or(gpus)});
    join.host = host;
    return join;
}

/// The agents that would start on hosts n1, n2... with these many ranks, in one of the ways to start them.
std::vector<Join> agents_for(const std::vector<int>& sizes, int way) {
    Strings slots;
    Strings counts;
    for (const int size : sizes) {
        slots.push_back(fmt::format("n{}:{}", slots.size() + 1, size));
        counts.push_back(std::to_string(size));
    }
    const std::string hosts = fmt::format("n[1-{}]", sizes.size());
    const std::string batch = fmt::format("SLURM_JOB_ID=7 SLURM_JOB_NODELIST={}", hosts);
    const auto step = [&](const std::string& tasks, int node, int rank, int local_rank) {
        return fmt::format(
            "{} SLURM_STEP_ID=0 SLURM_STEP_NODELIST={} SLURM_STEP_TASKS_PER_NODE={} SLURM_NODEID={} SLURM_PROCID={} "
            "SLURM_LOCALID={}",
            batch, hosts, tasks, node, rank, local_rank);
    };

    std::vector<Join> agents;
    for (int node = 0; node < std::ssize(sizes); ++node) {
        const std::string host = fmt::format("n{}", node + 1);
        const int size = sizes[static_cast<std::size_t>(node)];
        const auto start = [&](const AgentSpec& spec) { agents.push_back(join_of(spec, host, size)); };
        if (way == 0) start(spec_for_node(plan_for({"--hosts", join(slots, ","), "train"}, "", "login"), node));
        if (way == 1) start(spec_for_node(plan_for({"train"}, batch, "n1"), node));
        if (way == 2) start(plan_for({"train"}, step(fmt::format("1(x{})", sizes.size()), node, node, 0), host).spec);
        if (way == 3)
            start(plan_for({fmt::format("--nnodes={}", sizes.size()), "--rdzv-endpoint=n1", "train"}, "", host).spec);
        for (int task = 0; way == 4 && task < size; ++task)
            start(plan_for({"train"}, step(join(counts, ","), node, static_cast<int>(agents.size()), task), host).spec);
    }
    return agents;
}

/// "HOST NODE_RANK LOCAL_RANK/LOCAL_WORLD_SIZE of WORLD_SIZE", by rank.
std::multimap<int, std::string> ranks_given_to(const std::vector<Join>& agents) {
    Job job{false};
    for (LinkId link = 0; link < agents.size(); ++link) job.join(link, agents[link], {}, {});
    for (const JobMessage& answer : {JobMessage{StoreOpened{}}, JobMessage{Probed{.errors = {""}}}}) {
        for (LinkId link = 0; link < agents.size(); ++link) job.receive(link, answer, {});
    }
    std::multimap<int, std::string> ranks;
    for (const auto& [link, message] : job.take_outbox()) {
        const auto* round = std::get_if<Round>(&message);
        for (int index = 0; round != nullptr && index < agents[link].ranks; ++index) {
            const Placement& place = round->placement;
            ranks.emplace(place.first_rank + index,
                          fmt::format("{} {} {}/{} of {}", agents[link].host, place.node_rank,
                                      place.first_local_rank + index, place.local_world_size, place.world_size));
        }
    }
    return ranks;
}

}  // namespace

TEST_CASE("any allocation gives each rank once, in the order of its nodes, whoever arrives first") {
    for (unsigned seed = 0; seed < 500; ++seed) {
        Dice dice{seed};
        std::vector<int> sizes(static_cast<std::size_t>(1 + dice.below(12)));
        for (int& size : sizes) size = 1 + dice.below(8);
        const int world_size = std::accumulate(sizes.begin(), sizes.end(), 0);
        std::multimap<int, std::string> expected;
        for (std::size_t node = 0; node < sizes.size(); ++node) {
            for (int local = 0; local < sizes[node]; ++local)
                expected.emplace(expected.size(),
                                 fmt::format("n{} {} {}/{} of {}", node + 1, node, local, sizes[node], world_size));
        }

        std::vector<Join> agents = agents_for(sizes, dice.below(5));
        dice.shuffle(agents);
        INFO("seed " << seed);
        REQUIRE(ranks_given_to(agents) == expected);
    }
}
