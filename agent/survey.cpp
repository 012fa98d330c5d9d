#include "agent/survey.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "agent/library_network.hpp"
#include "agent/mpi_programs.hpp"
#include "common/failure.hpp"
#include "common/name_lookup.hpp"
#include "common/random.hpp"
#include "common/socket.hpp"

namespace dlaunch {
namespace {

int usable_cpus() {
    cpu_set_t allowed;
    if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
    return static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN));  // More CPUs than a cpu_set_t holds.
}

void count_ranks(const RankCount& count, Survey& survey) {
    using enum RankCount::Rule;
    const int granted = static_cast<int>(survey.gpus.entries.size());
    if (count.rule == given) {
        survey.ranks = count.given;
        survey.ranks_source = count.source;
    } else if (count.rule == cpus || (count.rule == gpus_else_cpus && granted == 0)) {
        survey.ranks = usable_cpus();
    } else if (granted > 0) {
        survey.ranks = granted;
        if (count.rule == gpus_else_one) survey.ranks_source = cat("one per GPU in ", survey.gpus.source);
    } else if (count.rule != gpus_else_one) {
        reject_input("--nproc-per-node gpu, but ", this_host(), " has no GPU for this job; give a number instead");
    }
}

void check_descriptors(int ranks) {
    const std::uint64_t needed = 3 * static_cast<std::uint64_t>(ranks) + 24;
    if (descriptor_limit() >= needed) return;
    throw Failure{exit_code::cannot_run, cat(count_of(ranks, "rank"), " need ", needed, " open files, but ",
                                             this_host(), " allows ", descriptor_limit(), "; raise `ulimit -Hn`")};
}

void survey_network(const AgentSpec& spec, Survey& survey) {
    survey.interfaces = list_interfaces();
    survey.addresses = outward_addresses(survey.interfaces);
    if (!spec.network.empty()) {
        const std::vector<Interface> chosen = select_network(survey.interfaces, spec.network);
        survey.addresses = chosen.front().address.is_loopback() ? std::vector{chosen.front().address.text()}
                                                                : outward_addresses(chosen);
        for (const Library library : {nccl, gloo}) {
            if (!user_chose_interface(library, survey.environment))
                name_interface(library, chosen.front().name, survey.environment);
        }
    }
    if (!spec.local_address.empty()) survey.addresses = {spec.local_address};

    // Agents that share one machine never cross a network.
    if (spec.members == 1 || spec.gpu_share.count > 1) return;
    survey.library_addresses.resize(library_count);
    if (!user_chose_interface(nccl, survey.environment)) {
        survey.library_addresses[nccl] = predict_nccl_address(survey.interfaces, survey.environment).text();
    }
    if (!user_chose_interface(gloo, survey.environment)) {
        survey.library_addresses[gloo] =
            predict_gloo_address(survey.interfaces, resolve_within(this_host(), 1s).addresses).text();
    }
}

/// --env may narrow a node's own grant of GPUs, but never replace it.
Environment combine(const Environment& inherited, Environment extra) {
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
        const auto own = inherited.find(name);
        const auto wanted = lookup(extra, name);
        if (own == inherited.end() || !wanted) continue;
        const std::vector<std::string> granted = split(own->second, ',');
        const auto is_granted = [&](const std::string& entry) { return std::ranges::count(granted, entry) > 0; };
        if (!std::ranges::all_of(split(*wanted, ','), is_granted)) extra.erase(name);
    }
    extra.insert(inherited.begin(), inherited.end());
    return extra;
}

}  // namespace

Survey survey_node(const AgentSpec& spec, const Environment& environment) {
    Survey survey{combine(environment, from_assignments(spec.extra_environment))};
    try {
        survey.command = resolve_program(spec.program, survey.environment);
        survey.gpus = take_share(find_gpus(survey.environment), spec.gpu_share);
        count_ranks(spec.ranks, survey);
        check_descriptors(survey.ranks);
        if (survey.ranks > 1) forget_mpi_identity(survey.environment);
        if (spec.members > 1 || !spec.network.empty()) survey_network(spec, survey);
    } catch (const Failure& failure) {
        survey.fault = {failure.code(), failure.what()};
    }
    return survey;
}

Join make_join(const AgentSpec& spec, const Survey& survey) {
    const bool alone = spec.meeting.hosting == Meeting::Hosting::alone;
    return {.agent = random_hex(16),
            .host = this_host(),
            .pid = ::getpid(),
            .members = spec.members,
            .node_rank = spec.node_rank,
            .task = spec.task,
            .ranks = survey.ranks,
            .role = spec.role,
            .max_restarts = spec.max_restarts,
            .hosted_store = spec.hosted_store,
            // With nobody to be cut off from, a job also survives Ctrl-Z.
            .heartbeat_timeout = alone ? Duration::zero() : spec.heartbeat_timeout,
            .join_timeout = spec.join_timeout,
            .addresses = survey.addresses,
            .addresses_fixed = !spec.local_address.empty() || !spec.network.empty(),
            .master_named = spec.master_named,
            .fault = survey.fault,
            .library_addresses = survey.library_addresses};
}

}  // namespace dlaunch
