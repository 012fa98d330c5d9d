#include "rendezvousd/job/roster.hpp"

#include <algorithm>
#include <tuple>

namespace dlaunch {

namespace {

std::string describe_size(const Join& join) {
    const Recovery& recovery = join.recovery;
    return fmt::format(
        "--nnodes {}{}{}", recovery.elastic() ? fmt::format("{}:", recovery.least_members) : "", join.members,
        recovery.member_multiple > 1 ? fmt::format(" --node-multiple {}", recovery.member_multiple) : "");
}

}  // namespace

std::string find_flaw(const Join& join) {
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
    const Recovery& recovery = join.recovery;
    if (!within(recovery.least_members, join.members + 1) || !within(recovery.spares, most_members) ||
        !within(recovery.member_multiple - 1, join.members) || (join.task && recovery.expects_losses())) {
        return "the job's least size, its multiple or its spares do not fit its size";
    }
    if (join.agent.empty() || join.max_restarts < 0) return "the agent has no id, or a negative restart budget";
    return {};
}

std::string Roster::find_conflict(const Member& newcomer) const {
    if (members_.empty() && !settled_) return {};
    const Join& join = newcomer.join;
    if (join.task.has_value() != terms().task.has_value()) {
        return fmt::format(
            "of {} and {}, one is a single task and the other a whole node; start every agent the same way",
            first_comer_.name(), newcomer.name());
    }
    if (describe_size(join) != describe_size(terms())) {
        return fmt::format("{} has {} but {} has {}; give every node the same", first_comer_.name(),
                           describe_size(terms()), newcomer.name(), describe_size(join));
    }
    const auto claim = newcomer.claim();
    if (claim && by_claim_.contains(*claim)) {
        return fmt::format(
            "{} and {} both claim {}{}; give each node its own --node-rank, and each job its own --rdzv-id or port",
            at(by_claim_.at(*claim)).name(), newcomer.name(), join.task ? "rank " : "node rank ", *claim);
    }
    if (size() == 2 * most_members)
        return fmt::format("the job of {} has no room for another spare", first_comer_.name());
    return {};
}

MemberId Roster::add(Member member) {
    if (members_.empty() && !settled_) first_comer_ = member;
    const MemberId id = next_id_++;
    by_agent_.emplace(member.join.agent, id);
    if (const auto claim = member.claim()) by_claim_.emplace(*claim, id);
    members_.emplace(id, std::move(member));
    return id;
}

void Roster::remove(MemberId id) {
    const Member member = std::move(members_.extract(id).mapped());
    by_agent_.erase(member.join.agent);
    if (const auto claim = member.claim()) by_claim_.erase(*claim);
}

void Roster::settle_terms(Member first_node) {
    first_comer_ = std::move(first_node);
    settled_ = true;
}

JobSize Roster::job_size() const {
    const Recovery& recovery = terms().recovery;
    return {recovery.elastic() ? recovery.least_members : expected(), expected(), recovery.member_multiple};
}

std::vector<const Member*> Roster::all() const {
    std::vector<const Member*> members;
    members.reserve(members_.size());
    for (const auto& [id, member] : members_) members.push_back(&member);
    return members;
}

std::optional<MemberId> Roster::find(const std::string& agent) const {
    const auto found = by_agent_.find(agent);
    return found == by_agent_.end() ? std::nullopt : std::optional{found->second};
}

std::string Roster::roll_call() const {
    if (members_.empty()) return "no node has joined";
    const bool tasks = terms().task.has_value();
    const int awaited = expected() + terms().recovery.spares;
    const std::string count =
        fmt::format("{} of {}{} joined{}", size(), awaited, tasks ? " tasks" : " nodes",
                    job_size().least < awaited ? fmt::format(", and {} will do", job_size().least) : "");

    if (by_claim_.size() < members_.size() || std::ssize(by_claim_) == expected()) {
        // Without node ranks, nobody knows whom to expect.
        std::vector<std::string> present;
        present.reserve(members_.size());
        for (const auto& [id, member] : members_) present.push_back(member.join.host);
        std::ranges::sort(present, natural_less);
        return fmt::format("{} ({}); missing: {} more", count, list_some(present), awaited - size());
    }

    std::vector<int> missing;
    std::vector<std::string> hosts;
    for (int claim = 0; claim < expected(); ++claim) {
        if (by_claim_.contains(claim)) continue;
        missing.push_back(claim);
        if (std::ssize(expected_hosts_) >= expected())
            hosts.push_back(expected_hosts_[static_cast<std::size_t>(claim)]);
    }
    return fmt::format("{}; missing: {}{}{}{}", count, tasks ? "rank" : "node rank", missing.size() == 1 ? " " : "s ",
                       number_ranges(missing), hosts.empty() ? "" : fmt::format(" ({})", list_some(hosts)));
}

std::vector<MemberId> Roster::in_order() const {
    std::vector<MemberId> unclaimed;
    for (const auto& [id, member] : members_) {
        if (!member.claim()) unclaimed.push_back(id);
    }
    std::ranges::sort(unclaimed, [this](MemberId left, MemberId right) {
        const Join& a = at(left).join;
        const Join& b = at(right).join;
        if (a.host != b.host) return natural_less(a.host, b.host);
        // The agent that embeds the daemon has no port. It comes first, so that the store can share the daemon's.
        const SocketAddress& from_a = at(left).route.peer;
        const SocketAddress& from_b = at(right).route.peer;
        return std::tuple{from_a.port != 0, from_a.address, a.pid, a.agent} <
               std::tuple{from_b.port != 0, from_b.address, b.pid, b.agent};
    });

    std::vector<MemberId> order;
    auto next_unclaimed = unclaimed.begin();
    for (int position = 0; position < expected(); ++position) {
        const auto claimed = by_claim_.find(position);
        if (claimed != by_claim_.end()) {
            order.push_back(claimed->second);
        } else if (next_unclaimed != unclaimed.end()) {
            order.push_back(*next_unclaimed++);
        }
    }
    order.insert(order.end(), next_unclaimed, unclaimed.end());
    return order;
}

}  // namespace dlaunch
