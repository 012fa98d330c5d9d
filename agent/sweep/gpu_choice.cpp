#include "agent/sweep/gpu_choice.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"

namespace dlaunch {
namespace {

std::vector<int> positions_of(const std::vector<std::string>& some, const std::vector<std::string>& all) {
    std::vector<int> positions;
    for (const std::string& device : some) {
        if (const auto found = std::ranges::find(all, device); found != all.end())
            positions.push_back(static_cast<int>(found - all.begin()));
    }
    return positions;
}

}  // namespace

GpuChoice choose_gpus(const GpuRequest& request, const std::vector<Claim>& claims) {
    std::set<int> taken;
    std::set<std::string> holding_jobs;
    std::vector<std::string> holders;
    for (const Claim& claim : claims) {
        const std::vector<int> positions = positions_of(claim.devices, request.devices);
        if (positions.empty()) continue;
        if (claim.job != request.job) {
            taken.insert(positions.begin(), positions.end());
            if (holding_jobs.insert(claim.job).second) holders.push_back(claim.holder);
        } else if (request.is_task && positions.size() == claim.devices.size()) {
            return {.positions = positions, .narrowed = claim.narrowed};  // The first task has chosen for all.
        }
    }

    const int count = static_cast<int>(request.devices.size());
    const int needed = request.chosen ? count : std::min(request.needed, count);
    GpuChoice choice{.free = count - static_cast<int>(taken.size())};
    if (choice.free < needed) {
        choice.holders = std::move(holders);
        taken.clear();
    }
    std::set<int> avoided = taken;
    avoided.insert(request.in_steps.begin(), request.in_steps.end());
    if (choice.holders.empty() && count - std::ssize(avoided) >= needed) taken = std::move(avoided);
    choice.narrowed = !taken.empty();
    for (int position = 0; std::ssize(choice.positions) < needed; ++position) {
        if (!taken.contains(position)) choice.positions.push_back(position);
    }
    return choice;
}

bool is_users_choice(const GpuGrant& grant, const Environment& environment, const Environment& from_scheduler) {
    if (grant.gpus.empty() || !environment.contains(grant.source)) return false;
    // A script may have replaced itself with dlaunch, which leaves no process with the scheduler's list.
    const auto on_node = parse_integer(lookup(environment, "SLURM_GPUS_ON_NODE").value_or(""));
    return lookup(environment, grant.source) != lookup(from_scheduler, grant.source) ||
           on_node > std::ssize(grant.gpus);
}

std::vector<std::string> number_devices(const GpuGrant& grant, const Environment& from_scheduler) {
    const std::vector<std::string> listed = split(lookup(from_scheduler, grant.source).value_or(""), ',');
    const auto of_step = lookup(from_scheduler, "SLURM_STEP_GPUS");
    const std::vector<std::string> on_host =
        split(of_step.value_or(lookup(from_scheduler, "SLURM_JOB_GPUS").value_or("")), ',');
    const auto name = [&](const GrantedGpu& gpu) {
        const auto place = static_cast<std::size_t>(std::ranges::find(listed, gpu.entry) - listed.begin());
        if (!parse_integer(gpu.entry) || place == listed.size()) return gpu.entry;
        if (on_host.size() == listed.size() && !on_host[place].empty()) return on_host[place];
        // A task that has a part of its step's GPUs cannot tell which.
        return of_step ? fmt::format("{} of step {}", gpu.entry, lookup(from_scheduler, "SLURM_STEP_ID").value_or(""))
                       : gpu.entry;
    };
    std::vector<std::string> names(grant.gpus.size());
    std::ranges::transform(grant.gpus, names.begin(), name);
    return names;
}

std::vector<std::string> name_devices(const GpuGrant& grant, const Environment& from_scheduler) {
    std::vector<std::string> names = number_devices(grant, from_scheduler);
    for (std::size_t position = 0; position < names.size(); ++position) {
        const GrantedGpu& gpu = grant.gpus[position];
        if (!gpu.device.uuid.empty() && !gpu.is_mig_slice()) names[position] = gpu.device.uuid;
    }
    return names;
}

}  // namespace dlaunch
