#include "agent/sweep/gpu_claim.hpp"

#include <algorithm>
#include <utility>

#include "agent/sweep/ancestors.hpp"
#include "agent/sweep/slurm_steps.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

std::vector<std::string> entries_of(const GpuGrant& grant) {
    std::vector<std::string> entries(grant.gpus.size());
    std::ranges::transform(grant.gpus, entries.begin(), &GrantedGpu::entry);
    return entries;
}

std::vector<std::string> pick(const std::vector<std::string>& names, const std::vector<int>& positions) {
    std::vector<std::string> picked(positions.size());
    std::ranges::transform(positions, picked.begin(),
                           [&](int position) { return names.at(static_cast<std::size_t>(position)); });
    return picked;
}

}  // namespace

GpuClaim::GpuClaim(const AgentSpec& spec, ClaimSlot slot, std::function<Environment()> environment)
    : slot_{std::move(slot)},
      environment_{std::move(environment)},
      scheduler_job_{spec.scheduler_job},
      holder_{describe_holder(spec)},
      may_wait_{spec.waits_for_gpus},
      oversubscribe_{spec.binding.oversubscribe || !spec.errors_are_fatal},
      has_slots_{!spec.gpu_share.positions.empty()},
      request_{.job = spec.claim_id, .is_task = spec.task.has_value()} {}

GpuGrant GpuClaim::take(const GpuDemand& demand, NodeReport& report) {
    if (!use_) {
        use_.emplace();
        if (demand.grant.gpus.empty()) return demand.grant;
        use_ = GpuUse{.granted = make_request(demand)};
        try_again();
    }
    if (!choice_.holders.empty() && is_possible()) {
        report.findings.push_back({Severity::warning, "this job shares GPUs with another: it needs " + describe_lack(),
                                   "add --wait-for-gpus, to start when they are free"});
    }
    return choice_.narrowed ? take_share(demand.grant, {.positions = choice_.positions}) : demand.grant;
}

std::vector<std::string> GpuClaim::make_request(const GpuDemand& demand) {
    const Environment from_scheduler = variables_from_scheduler(scheduler_job_);
    const bool is_listed = is_users_choice(demand.node_grant, demand.environment, from_scheduler);
    request_.devices = name_devices(demand.grant, from_scheduler);
    request_.needed = demand.needed;
    request_.chosen = is_listed || has_slots_;
    if (lookup(from_scheduler, "SLURM_JOB_ID") && runs_beside_srun()) {
        const std::vector<std::string> in_steps = gpus_of_other_steps(from_scheduler);
        for (int position = 0; const std::string& number : number_devices(demand.grant, from_scheduler)) {
            if (std::ranges::count(in_steps, number) > 0) request_.in_steps.push_back(position);
            ++position;
        }
    }
    entries_ = entries_of(demand.grant);

    const GpuGrant& granted = has_slots_ ? demand.node_grant : demand.grant;
    const GpuGrant whole = is_listed ? find_grant(from_scheduler, demand.inventory) : GpuGrant{};
    return entries_of(whole.gpus.size() > granted.gpus.size() ? whole : granted);
}

void GpuClaim::try_again() {
    const ClaimBoard board{scheduler_job_, environment_()};
    const UniqueFd turn = board.take_turn();
    others_ = board.read();
    choice_ = choose_gpus(request_, others_);
    if (must_wait() || !use_) return;
    use_->taken = pick(entries_, choice_.positions);
    board.post(slot_, {.job = request_.job,
                       .holder = holder_,
                       .nodes = {{.gpus = static_cast<int>(use_->taken.size()), .use = use_}},
                       .devices = pick(request_.devices, choice_.positions),
                       .narrowed = choice_.narrowed});
}

std::string GpuClaim::describe_lack() const {
    const std::string wanted = request_.chosen ? fmt::format("GPU {}, as chosen", printable(join(entries_, ",")))
                                               : count_of(std::ssize(choice_.positions), "GPU");
    return fmt::format("{}, with {} of {} free; the rest is held by {}", wanted, choice_.free, entries_.size(),
                       list_some(choice_.holders, 4));
}

}  // namespace dlaunch
