#include <algorithm>
#include <map>

#include "common/failure.hpp"
#include "launcher/hosts/host_range.hpp"
#include "launcher/schedulers/starter.hpp"

namespace dlaunch {
namespace {

/// "gpu:a100:2(IDX:0,3),gpu:4(IDX:4-7),nic:1" is 6.
int count_gpus(std::string_view resources) {
    std::string plain;
    bool in_parentheses = false;
    for (const char letter : resources) {
        if (!in_parentheses && letter != '(') plain += letter;
        if (letter == '(' || letter == ')') in_parentheses = letter == '(';
    }
    std::int64_t total = 0;
    for (const std::string& resource : split(plain, ',')) {
        const std::vector<std::string> parts = split(resource, ':');
        if (parts.front() == "gpu" || parts.front() == "gres/gpu")
            total += std::clamp<std::int64_t>(parse_integer(parts.back()).value_or(1), 0, 4096);
    }
    return static_cast<int>(total);
}

/// From lines such as "Nodes=node[01-02] CPU_IDs=0-7 Mem=8000 GRES=gpu:8(IDX:0-7)".
std::map<std::string, int> gpus_by_host(const std::string& job_details) {
    std::map<std::string, int> gpus;
    for (const std::string& line : split(job_details, '\n')) {
        const std::vector<std::string> fields = words(line);
        if (fields.empty() || !fields.front().starts_with("Nodes=") || !fields.back().starts_with("GRES=")) continue;
        for (const std::string& host : expand_hosts(fields.front().substr(6), "scontrol"))
            gpus[host] = count_gpus(fields.back().substr(5));
    }
    return gpus;
}

/// Without scontrol, the variables still tell the two common cases.
int guess_gpus(const Environment& environment, int nodes) {
    const auto count = [&](const char* name) {
        return parse_integer(split(lookup(environment, name).value_or(""), ':').back());
    };
    if (count("SLURM_GPUS") && count("SLURM_JOB_NUM_NODES") == nodes)
        return static_cast<int>(count("SLURM_GPUS").value_or(0));
    return nodes * static_cast<int>(count("SLURM_GPUS_ON_NODE").value_or(count("SLURM_GPUS_PER_NODE").value_or(0)));
}

/// A shell that `srun --pty` gave is a step that holds resources, and another step would wait for it for ever.
bool is_beside_a_step(const StarterInput& input) {
    constexpr std::int64_t first_special_step = 0xfffffff0;  // From here on: the batch, extern and interactive steps.
    const auto step = parse_integer(lookup(input.environment, "SLURM_STEP_ID").value_or(""));
    return std::ranges::count(input.user_arguments, "--overlap") > 0 ||
           (step && *step < first_special_step && lookup(input.environment, "SLURM_PTY_PORT"));
}

std::vector<std::string> gpu_options(const StarterInput& input, const std::vector<std::string>& hosts,
                                     const std::map<std::string, int>& known) {
    const int nodes = static_cast<int>(hosts.size());
    int total = known.empty() ? guess_gpus(input.environment, nodes) : 0;
    int fewest = known.empty() ? total / nodes : INT32_MAX;
    for (const std::string& host : hosts) {
        if (known.empty()) break;
        const int gpus = known.contains(host) ? known.at(host) : 0;
        total += gpus;
        fewest = std::min(fewest, gpus);
    }
    if (!is_beside_a_step(input))
        return total == 0 ? std::vector<std::string>{} : std::vector{fmt::format("--gpus={}", total)};

    // With --overlap, --gpus quietly gives the first node a single GPU.
    if (total != fewest * nodes) {
        reject_input(
            "the nodes hold different numbers of GPUs, and Slurm cannot give those to a step that overlaps another; "
            "run dlaunch from sbatch or salloc, or ask for --gpus-per-node");
    }
    return total == 0 ? std::vector<std::string>{"--overlap"}
                      : std::vector<std::string>{"--overlap", fmt::format("--gpus-per-node={}", fewest)};
}

}  // namespace

std::vector<StarterCommand> srun_commands(const StarterInput& input, const std::string& job_details) {
    const std::map<std::string, int> gpus = gpus_by_host(job_details);
    std::map<int, StarterCommand> by_component;
    for (int node = 0; node < std::ssize(input.plan.hosts); ++node) {
        by_component[input.plan.hosts[static_cast<std::size_t>(node)].scheduler_index].nodes.insert(node);
    }

    std::vector<StarterCommand> commands;
    for (auto& [component, command] : by_component) {
        const std::vector<std::string> hosts = names_of(input.plan.hosts, command.nodes);
        // One task per node with all that the job holds there, however it was asked for. An agent that fails
        // is dlaunch's business, so srun must not end the others.
        command.words = {"srun",
                         "--job-name=dlaunch",
                         fmt::format("--nodes={}", hosts.size()),
                         fmt::format("--ntasks={}", hosts.size()),
                         "--ntasks-per-node=1",
                         "--whole",
                         "--gpu-bind=none",
                         "--cpu-bind=none",
                         "--mem=0",
                         "--mpi=none",
                         "--export=ALL",
                         "--input=all",
                         "--kill-on-bad-exit=0",
                         "--wait=0",
                         "--no-kill"};
        extend(command.words, gpu_options(input, hosts, gpus));
        if (!input.plan.whole_allocation) command.words.push_back("--nodelist=" + join(hosts, ","));
        if (lookup(input.environment, "SLURM_HET_SIZE"))
            command.words.push_back(fmt::format("--het-group={}", component));
        extend(command.words, input.user_arguments);
        extend(command.words, agent_words(input, "SLURMD_NODENAME"));

        // srun reads the allocation's request from these, and would shrink or refuse the step.
        command.unset = {"SRUN_CPUS",      "SLURM_NTASKS",  "SLURM_NPROCS",   "SLURM_CPUS_PER_", "SLURM_GPUS",
                         "SLURM_GPU_BIND", "SLURM_TRES_",   "SLURM_DISTRIB",  "SLURM_CPU_BIND",  "SLURM_MEM_PER",
                         "SLURM_EXACT",    "SLURM_LABELIO", "SLURM_HOSTFILE", "SLURM_PTY_"};
        command.advice = fmt::format("every node must see {}; --launcher-arg passes options to srun", input.executable);
        command.tied = false;  // TERM to srun would kill the agents before they had cleaned up.
        commands.push_back(std::move(command));
    }
    return commands;
}

}  // namespace dlaunch
