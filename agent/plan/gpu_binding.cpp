#include "agent/plan/gpu_binding.hpp"

#include <algorithm>
#include <set>

#include "agent/plan/slurm_variables.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

using Bind = BindingPolicy::Gpus;

/// From this release on, a process can use one MIG slice of each GPU instance.
constexpr int first_driver_with_several_slices = 570;

/// Whether two tasks that list the same index mean the same GPU. A device cgroup numbers each task's from 0.
bool indices_are_hostwide(const GpuGrant& grant, const AgentSpec& spec, const Environment& environment) {
    if (!spec.task) return true;
    if (lookup(environment, "SLURMD_TRES_BIND") || lookup(environment, "SLURM_GPUS_PER_TASK")) return false;
    const auto on_node = parse_integer(lookup(environment, "SLURM_GPUS_ON_NODE").value_or(""));
    return on_node ? *on_node == std::ssize(grant.gpus) : std::ssize(grant.gpus) > spec.binding.gpus_per_rank;
}

void claim_gpus(const std::vector<RankBinding>& bindings, bool indices_comparable, NodeReport& report) {
    for (const RankBinding& binding : bindings) {
        for (const GrantedGpu& gpu : binding.gpus) {
            if (!gpu.device.uuid.empty() && !gpu.is_mig_slice()) {
                report.gpu_claims.push_back(gpu.device.uuid);
            } else if (indices_comparable || !parse_integer(gpu.entry)) {
                report.gpu_claims.push_back(gpu.entry);
            }
        }
    }
    report.gpu_claims.resize(std::min<std::size_t>(report.gpu_claims.size(), 512));  // A Join must fit one frame.
}

void report_health(const GpuGrant& grant, const std::vector<RankBinding>& bindings, bool shared, NodeReport& report) {
    std::set<std::string> busy;
    std::set<std::string> unsliced;
    for (const RankBinding& binding : bindings) {
        for (const GrantedGpu& gpu : binding.gpus) {
            if (gpu.device.busy && !gpu.is_mig_slice()) busy.insert(gpu.entry);
            if (gpu.device.in_mig_mode && gpu.device.mig_slices.empty() && !gpu.is_mig_slice())
                unsliced.insert(gpu.entry);
        }
    }
    if (!unsliced.empty()) {
        report.findings.push_back({Severity::error,
                                   fmt::format("GPU {} is in MIG mode and has no instance, so CUDA cannot use it",
                                               list_some({unsliced.begin(), unsliced.end()})),
                                   "leave it out of CUDA_VISIBLE_DEVICES, or ask an administrator to create its "
                                   "instances, which a reboot removes"});
    }
    if (!busy.empty() && !shared) {
        report.findings.push_back({Severity::warning,
                                   fmt::format("GPU {} is already in use", list_some({busy.begin(), busy.end()})),
                                   "see nvidia-smi there for a process left by an earlier job"});
    }
    // Even one that no rank uses makes CUDA fail to start while it is visible.
    for (const GrantedGpu& gpu : grant.gpus) {
        if (!gpu.device.lost) continue;
        report.findings.push_back({Severity::error, fmt::format("NVML reports GPU {} lost", gpu.entry),
                                   "exclude the node, and ask an administrator to reset it"});
    }
}

/// Adds the facts that the nodes of a job should agree on.
void report_hardware(const GpuGrant& grant, const GpuInventory& inventory, NodeReport& report) {
    std::set<std::string> models;
    for (const GrantedGpu& gpu : grant.gpus) {
        if (!gpu.device.model.empty()) models.insert(gpu.device.model);
    }
    if (!models.empty())
        report.facts.push_back({"GPU model", list_some({models.begin(), models.end()}),
                                "the slowest will set the pace; ask for one kind"});
    if (!inventory.driver.empty())
        report.facts.push_back({"GPU driver", inventory.driver, "exclude the node if CUDA fails there"});
}

}  // namespace

int gpus_per_rank(const GpuGrant& grant, const AgentSpec& spec, int ranks, const Environment& environment) {
    // As in "gpu:per_task:2". SLURM_GPUS_PER_TASK is there only if the allocation itself asked for it.
    std::string request = lookup(environment, "SLURMD_TRES_BIND").value_or("");
    if (request.find("per_task:") == std::string::npos)
        request = lookup(environment, "SLURM_GPUS_PER_TASK").value_or("");
    const auto per_task = parse_integer(split(request, ':').back());
    const bool all_its_own = spec.task && per_task == std::ssize(grant.gpus);
    const int sharers = all_its_own ? 1 : std::max(ranks, spec.tasks_here);
    const int part = static_cast<int>(grant.gpus.size()) / sharers;
    return std::max(spec.binding.gpus_per_rank, all_its_own || spec.binding.deals_all_gpus ? part : 1);
}

int count_needed_gpus(const GpuGrant& grant, const AgentSpec& spec, int ranks) {
    const int count = static_cast<int>(grant.gpus.size());
    if (spec.binding.gpus == Bind::whole_node) return count;
    const int each = spec.binding.gpus_per_rank;
    return std::max(ranks * each, std::min(spec.tasks_here * each, count));
}

std::vector<RankBinding> bind_gpus(const GpuGrant& grant, const AgentSpec& spec, int ranks) {
    std::vector<RankBinding> bindings(static_cast<std::size_t>(ranks));
    const BindingPolicy& policy = spec.binding;
    const int count = static_cast<int>(grant.gpus.size());
    if (count == 0 || policy.gpus == Bind::none) return bindings;

    const int each = policy.gpus == Bind::whole_node ? count : std::min(policy.gpus_per_rank, count);
    // Scripts call set_device(LOCAL_RANK). Where that ordinal would not exist, or not be the rank's own, the
    // rank is shown its own GPUs alone and gets LOCAL_RANK=0. Older drivers also show a process only one MIG slice.
    const bool narrow = policy.gpus == Bind::single || std::max(ranks, spec.tasks_here) * each > count ||
                        std::ranges::any_of(grant.gpus, &GrantedGpu::is_mig_slice);
    int local_rank = spec.task ? spec.task->local_rank.value_or(0) : 0;
    for (RankBinding& binding : bindings) {
        const int first = local_rank++ * each % count;
        for (int offset = 0; offset < each; ++offset)
            binding.gpus.push_back(grant.gpus[static_cast<std::size_t>((first + offset) % count)]);
        binding.sees_only_its_own = narrow || each == count;
        binding.device = binding.sees_only_its_own ? 0 : first;
        if (narrow || grant.narrowed) binding.visible = list_entries(narrow ? binding.gpus : grant.gpus);
    }
    return bindings;
}

void report_gpus(const GpuGrant& grant, const GpuInventory& inventory, const std::vector<RankBinding>& bindings,
                 const AgentSpec& spec, const Environment& environment, NodeReport& report) {
    const BindingPolicy& policy = spec.binding;
    if (policy.gpus == Bind::none) return;
    const int count = static_cast<int>(grant.gpus.size());
    report.gpus = count;
    if (!inventory.trouble.empty())
        report.findings.push_back({Severity::warning, inventory.trouble, "try nvidia-smi there"});
    constexpr const char* list_each_gpu = "list each GPU, with plain commas between them, as in 0,1,2";
    if (!grant.mistyped.empty()) report.findings.push_back({Severity::warning, grant.mistyped, list_each_gpu});
    if (count == 0) return;

    report_hardware(grant, inventory, report);
    const bool shared = shares_gpus_with_other_jobs(environment);
    report_health(grant, bindings, shared, report);
    const auto seen = std::ssize(inventory.gpus);
    if (seen > 0 && std::ranges::any_of(grant.gpus, [&](const GrantedGpu& gpu) {
            return parse_integer(gpu.entry) >= seen && !gpu.device.lost;
        })) {
        report.findings.push_back({Severity::warning,
                                   fmt::format("{} lists {}, but {} finds only {}", grant.source,
                                               list_entries(grant.gpus), inventory.source, count_of(seen, "GPU")),
                                   "check where that variable is set"});
    }
    if (policy.gpus == Bind::whole_node) return;

    const auto driver_release = parse_integer(split(inventory.driver, '.').front());
    if (policy.gpus_per_rank > 1 && driver_release && *driver_release < first_driver_with_several_slices &&
        std::ranges::any_of(grant.gpus, &GrantedGpu::is_mig_slice)) {
        report.findings.push_back(
            {Severity::error, fmt::format("with driver {}, a process can use only one MIG slice", inventory.driver),
             fmt::format("leave out --gpus-per-rank, or use nodes with driver {} or later",
                         first_driver_with_several_slices)});
    }
    if (policy.oversubscribe) return;
    const auto ranks = std::ssize(bindings);
    if (shared) {
        if (std::max<std::int64_t>(ranks, spec.tasks_here) * policy.gpus_per_rank > count) {
            report.findings.push_back({Severity::warning, "ranks may share a GPU, which NCCL does not allow",
                                       "use Gloo, or ask for whole GPUs; --oversubscribe ends this warning"});
        }
        return;
    }
    if (ranks * policy.gpus_per_rank > count) {
        report.findings.push_back(
            {Severity::error,
             fmt::format("{}{}, but only {} granted ({})", count_of(ranks, "rank"),
                         policy.gpus_per_rank > 1 ? fmt::format(" of {} GPUs each", policy.gpus_per_rank) : "",
                         count_of(count, "GPU"), grant.mistyped.empty() ? grant.source : grant.mistyped),
             std::string{grant.mistyped.empty() ? too_few_gpus_fix : list_each_gpu}});
        return;
    }
    const bool hostwide = indices_are_hostwide(grant, spec, environment);
    claim_gpus(bindings, hostwide, report);
    if (spec.tasks_here > 1 && count == policy.gpus_per_rank && !hostwide) {
        report.findings.push_back({Severity::warning, "each task sees only its own GPU, which can cost NVLink",
                                   "to keep it, start one task per node, or ask for --gpus-per-node"});
    }
}

}  // namespace dlaunch
