#include "rendezvousd/job/member.hpp"

#include "common/text.hpp"
#include "rendezvousd/job/job_settings.hpp"

namespace dlaunch {

bool Member::shares_host_with(const Member& other) const {
    if (route.within_host() && other.route.within_host()) return true;
    return route.peer.address == other.route.peer.address && host == other.host;
}

std::string Member::name() const { return fmt::format("{} (pid {})", host, pid); }

Member member_of(const Join& join, const Route& route) {
    return {.agent = join.agent,
            .life = join.life,
            .host = join.host,
            .pid = join.pid,
            .node_rank = join.node_rank,
            .task = join.task,
            .ranks = join.ranks,
            .role = join.role,
            .program = join.program,
            .heartbeat_timeout = join.heartbeat_timeout,
            .addresses = join.addresses,
            .addresses_fixed = join.addresses_fixed,
            .master_named = join.master_named,
            .library_addresses = join.library_addresses,
            .report = join.report,
            .route = route};
}

std::string find_flaw(const Join& join) {
    constexpr std::size_t longest_id = 64;
    const auto within = [](int number, int count) { return number >= 0 && number < count; };
    if (join.members < 1 || join.members > most_members) return fmt::format("a job has 1 to {} agents", most_members);
    if (join.ranks < 1 || join.ranks > (join.task ? 1 : most_ranks_per_member)) {
        return fmt::format("an agent runs 1 to {} ranks, and a task one", most_ranks_per_member);
    }
    if (!within(join.node_rank.value_or(0), join.members)) return "the node rank is not below the number of nodes";
    if (join.task &&
        (!within(join.task->rank, join.members) || !within(join.task->local_rank.value_or(0), join.members))) {
        return "the task's rank is not below the number of tasks";
    }
    if (!settings_of(join).recovery_fits())
        return "the job's least size, its multiple or its spares do not fit its size";
    if (join.agent.empty() || join.max_restarts < 0) return "the agent has no id, or a negative restart budget";
    if (join.launch.size() > longest_id) return "the id of its launch is too long";
    if (join.store_key_id.size() > longest_id) return "the id of its store's key is too long";
    return {};
}

}  // namespace dlaunch
