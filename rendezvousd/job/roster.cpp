#include "rendezvousd/job/roster.hpp"

#include <algorithm>
#include <filesystem>
#include <set>
#include <tuple>

#include "common/failure.hpp"
#include "common/net/host_name.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"
#include "rendezvousd/job/node_checks.hpp"

namespace dlaunch {
namespace {

std::string describe_size(const JobSettings& settings) {
    const Recovery& recovery = settings.recovery;
    return fmt::format(
        "--nnodes {}{}{}", recovery.elastic() ? fmt::format("{}:", recovery.least_members) : "", settings.members,
        recovery.member_multiple > 1 ? fmt::format(" --node-multiple {}", recovery.member_multiple) : "");
}

/// For two agents whose `store_key_id` differs.
std::string describe_store_keys(const std::string& first, const JobSettings& first_settings, const std::string& second,
                                const JobSettings& second_settings) {
    const bool first_has_one = !first_settings.store_key_id.empty();
    if (first_has_one && !second_settings.store_key_id.empty()) {
        return fmt::format(
            "{} and {} have different keys for --store-tls; start every node the same way, with the same "
            "--secret-file or TORCH_TCPSTORE_TLS_* setting",
            first, second);
    }
    return fmt::format(
        "{} has --store-tls but {} has not; give it to every node, and upgrade any dlaunch that lacks it",
        first_has_one ? first : second, first_has_one ? second : first);
}

/// The expected hosts that are not among those present, if there are as many as are missing.
std::string name_absent(const std::vector<std::string>& expected, const std::vector<std::string>& present,
                        int missing) {
    std::set<std::string> here;
    for (const std::string& host : present) here.insert(short_host_name(host));
    std::vector<std::string> absent = expected;
    std::erase_if(absent, [&](const std::string& host) { return here.contains(short_host_name(host)); });
    return missing > 0 && std::ssize(absent) == missing ? fmt::format(" ({})", list_some(absent)) : "";
}

}  // namespace

std::optional<Verdict> Roster::objection_to(const Member& newcomer, const JobSettings& requested,
                                            const std::optional<Verdict>& fault) const {
    if (std::string conflict = find_conflict(newcomer, requested); !conflict.empty())
        return Verdict{exit_code::bad_input, std::move(conflict)};
    if (fault) return sanitized_failure(*fault);
    // Only now, since a fault may have kept the agent from finding its key.
    if (has_settings() && requested.store_key_id != settings_.store_key_id)
        return Verdict{exit_code::bad_input,
                       describe_store_keys(settings_source_, settings_, newcomer.name(), requested)};
    return settled_ ? find_mismatch(newcomer) : std::nullopt;
}

std::string Roster::find_conflict(const Member& newcomer, const JobSettings& requested) const {
    if (!has_settings()) return {};
    if (requested.of_tasks != settings_.of_tasks) {
        return fmt::format(
            "of {} and {}, one is a single task and the other a whole node; start every agent the same way",
            settings_source_, newcomer.name());
    }
    if (describe_size(requested) != describe_size(settings_)) {
        return fmt::format("{} has {} but {} has {}; give every node the same", settings_source_,
                           describe_size(settings_), newcomer.name(), describe_size(requested));
    }
    const auto claim = newcomer.claim();
    if (claim && by_claim_.contains(*claim)) {
        return fmt::format(
            "{} and {} both claim {}{}; give each node its own --node-rank, and each job its own --rdzv-id or port",
            at(by_claim_.at(*claim)).name(), newcomer.name(), newcomer.task ? "rank " : "node rank ", *claim);
    }
    if (size() == 2 * most_members) return fmt::format("the job of {} has no room for another spare", settings_source_);
    return {};
}

std::optional<Verdict> Roster::find_mismatch(const Member& newcomer) const {
    std::vector<const Member*> members = all();
    // An agent with another program would wait as a spare and exit 0, never having run.
    const auto file = [](const std::filesystem::path& path) { return path.filename(); };
    const auto runs_the_same = [&](const Member* other) { return file(other->program) == file(newcomer.program); };
    if (!members.empty() && std::ranges::none_of(members, runs_the_same)) {
        return Verdict{exit_code::bad_input,
                       fmt::format("{} is to run {}, but the job of this id runs {}; give each job its own --rdzv-id",
                                   newcomer.name(), quote(newcomer.program), quote(settings_.program))};
    }
    members.push_back(&newcomer);
    const std::string errors = describe_fatal(check_nodes(members), members);
    if (errors.empty()) return std::nullopt;
    return Verdict{exit_code::cannot_run, errors + "\nthe job goes on without this node"};
}

void Roster::add(MemberId id, Member member, const JobSettings& requested) {
    if (!settled_) requested_.emplace(id, requested);
    if (!has_settings()) {
        settings_ = requested;
        settings_source_ = member.name();
    }
    by_agent_.emplace(member.agent, id);
    if (const auto claim = member.claim()) by_claim_.emplace(*claim, id);
    members_.emplace(id, std::move(member));
}

Member Roster::remove(MemberId id) {
    Member member = std::move(members_.extract(id).mapped());
    requested_.erase(id);
    by_agent_.erase(member.agent);
    if (const auto claim = member.claim()) by_claim_.erase(*claim);
    return member;
}

void Roster::settle_on(MemberId first_node) {
    settings_ = requested_.at(first_node);
    settings_source_ = at(first_node).name();
    settled_ = true;
    requested_.clear();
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
    const bool tasks = settings_.of_tasks;
    const int awaited = expected() + settings_.recovery.spares;
    const std::string count =
        fmt::format("{} of {}{} joined{}", size(), awaited, tasks ? " tasks" : " nodes",
                    settings_.size().least < awaited ? fmt::format(", and {} will do", settings_.size().least) : "");

    if (by_claim_.size() < members_.size() || std::ssize(by_claim_) == expected()) {
        // Without node ranks, only an allocation says whom to expect.
        std::vector<std::string> present;
        present.reserve(members_.size());
        for (const auto& [id, member] : members_) present.push_back(member.host);
        std::ranges::sort(present, natural_less);
        return fmt::format("{} ({}); missing: {} more{}", count, list_some(present), awaited - size(),
                           name_absent(expected_hosts_, present, awaited - size()));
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
        const Member& a = at(left);
        const Member& b = at(right);
        if (a.host != b.host) return natural_less(a.host, b.host);
        // The agent that embeds the daemon has no port. It comes first, so that the store can share the daemon's.
        const SocketAddress& from_a = a.route.peer;
        const SocketAddress& from_b = b.route.peer;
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
