#include "rendezvousd/job/eviction_policy.hpp"

#include <algorithm>
#include <optional>

#include "common/net/host_name.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// A failure of ranks, and the member that they ran on.
struct LocatedFailure {
    MemberId member = 0;
    NodeFailure failure;
    bool is_gpu_error = false;
};

/// Tasks keep their numbers, so none can take another's place.
bool counts_failures(const JobSettings& settings) {
    return settings.recovery.max_node_failures > 0 && !settings.of_tasks;
}

NodeName node_name(MemberId id, const Membership& members) {
    const Member& member = members.at(id);
    const bool shares_host = std::ranges::any_of(members.everybody(), [&](MemberId other) {
        return other != id && members.presence(other) != Presence::gone && members.at(other).host == member.host;
    });
    return {member.host, shares_host ? std::optional{member.pid} : std::nullopt};
}

/// Text that is equal where one bug may be at work. An exception's message is left out, since it may name any file.
std::string kind_of_failure(const Culprit& culprit) {
    const std::string& exception = culprit.evidence.exception;
    return fmt::format("{} {} {}", culprit.exit_code, culprit.signal,
                       truncated(exception.substr(0, exception.find(':')), 200));
}

/// Empty unless the attempt's cause is known, and was on one node only.
std::optional<LocatedFailure> locate_failure(const Attempt& ended, const Membership& members, TimePoint now) {
    const Blame& blame = ended.blame();
    if (!counts_failures(members.settings()) || ended.change_effect() != ChangeEffect::none || ended.is_last() ||
        blame.was_told_to_stop())
        return std::nullopt;
    const Verdict verdict = blame.verdict();
    const std::optional<Culprit>& culprit = verdict.details.culprit;
    if (!culprit || !(blame.knows_cause() || culprit->held_others_up)) return std::nullopt;
    if (culprit->node_rank < 0 || culprit->node_rank >= std::ssize(members.round())) return std::nullopt;

    const MemberId id = members.round()[static_cast<std::size_t>(culprit->node_rank)];
    const int first_rank = members.placement(id).first_rank;
    const auto is_elsewhere = [&](int rank) { return rank < first_rank || rank >= first_rank + members.at(id).ranks; };
    if (members.presence(id) != Presence::present || members.is_evicted(id) ||
        std::ranges::any_of(blame.ranks_alike(), is_elsewhere))
        return std::nullopt;

    const std::string gpu_error = find_fatal_gpu_error(culprit->evidence);
    std::string error = gpu_error.empty() ? culprit->evidence.exception : gpu_error;
    // Only a finding names such a rank in the verdict's reason.
    if (culprit->held_others_up && !verdict.details.finding)
        error = fmt::format("rank {} held the others up", culprit->rank);
    return LocatedFailure{
        id,
        {kind_of_failure(*culprit), culprit->node_rank, std::chrono::floor<Duration>(now - ended.started_at()),
         fmt::format("attempt {}: {}{}{}", ended.number(), split(verdict.reason, '\n').front(),
                     error.empty() ? "" : ": ", printable(error))},
        !gpu_error.empty()};
}

/// A node whose only fault is its count may still do better than no node.
Eligibility eligibility_after(Eviction::Cause cause) {
    return cause == Eviction::Cause::failures ? Eligibility::last_resort : Eligibility::barred;
}

/// Those whose host has this name; else those whose host has it but for the domain; else the one of this node rank.
std::vector<MemberId> members_named(const std::string& name, const std::vector<MemberId>& ids,
                                    const Membership& members) {
    std::vector<MemberId> exact;
    std::vector<MemberId> similar;
    std::vector<MemberId> numbered;
    for (const MemberId id : ids) {
        const std::string& host = members.at(id).host;
        if (host == name) exact.push_back(id);
        if (short_host_name(host) == lower_case(name) || lower_case(host) == short_host_name(name))
            similar.push_back(id);
        if (!members.is_spare(id) && parse_integer(name) == members.placement(id).node_rank) numbered.push_back(id);
    }
    if (!exact.empty()) return exact;
    return similar.empty() ? numbered : similar;
}

}  // namespace

std::string EvictionPolicy::judge_gpu(const Attempt& ended, Membership& members, TimePoint now) {
    if (std::string text = evict_for_gpu_faults(ended, members); !text.empty()) return text;
    const std::optional<LocatedFailure> found = locate_failure(ended, members, now);
    if (!found || !found->is_gpu_error) return {};
    if (failures_.repeats_gpu_error(found->failure, static_cast<int>(members.round().size()))) return {};
    failures_.count(node_name(found->member, members), found->failure);
    return evict(found->member, Eviction::Cause::gpu_error, "it had a fatal GPU error", members);
}

std::string EvictionPolicy::judge_failure(const Attempt& ended, Membership& members, TimePoint now) {
    const std::optional<LocatedFailure> found = locate_failure(ended, members, now);
    if (!found || found->is_gpu_error || failures_.is_the_programs(found->failure)) return {};
    const std::vector<NodeName> acquitted = failures_.acquit(found->failure, static_cast<int>(members.round().size()));
    if (acquitted.empty())
        return evict_at_limit(found->member, failures_.count(node_name(found->member, members), found->failure),
                              members);

    std::vector<std::string> hosts;
    for (const NodeName& node : acquitted) {
        hosts.push_back(node.host);
        for (const MemberId id : members.spares()) {
            if (node.is_agent(members.at(id).host, members.at(id).pid))
                members.set_eligibility(id, Eligibility::eligible);
        }
    }
    return fmt::format("taking {} back: the same failure has come on {}, so it is the program's", list_some(hosts),
                       members.at(found->member).host);
}

void EvictionPolicy::count_departure(MemberId id, const std::string& why, const Membership& members) {
    if (counts_failures(members.settings()) && !members.is_evicted(id))
        failures_.count(node_name(id, members), {.evidence = split(why, '\n').front()});
}

std::string EvictionPolicy::judge_newcomer(MemberId id, Membership& members) {
    const SuspectRecord* suspect = failures_.find(members.at(id).host, members.at(id).pid);
    if (suspect == nullptr) return {};
    if (suspect->evicted_for) {
        members.set_eligibility(id, eligibility_after(*suspect->evicted_for));
        return {};
    }
    // As a mere spare it does no harm, and the spares that came before it are taken first.
    const bool job_would_grow = members.usable() > members.settings().size().usable(members.eligible() - 1);
    return job_would_grow ? evict_at_limit(id, suspect->failures, members) : "";
}

std::string EvictionPolicy::fill_shortage(Membership& members) {
    if (members.usable() > 0 || failures_.evicted_count() == 0) return {};
    std::vector<MemberId> needed;
    for (const MemberId id : members.everybody()) {
        if (members.presence(id) != Presence::present || members.eligibility(id) != Eligibility::last_resort) continue;
        needed.push_back(id);
        if (members.settings().size().usable(members.eligible() + static_cast<int>(needed.size())) == 0) continue;
        for (const MemberId taken : needed) {
            members.set_eligibility(taken, Eligibility::eligible);
            failures_.take_back(members.at(taken).host, members.at(taken).pid);
        }
        return fmt::format("taking {} back: the job has too few other nodes", list_some(members.hosts_of(needed)));
    }
    return {};
}

InterventionReply EvictionPolicy::evict_by_hand(const std::string& name, const std::string& reason,
                                                Membership& members) {
    if (members.settings().of_tasks)
        return {.text =
                    "each of its ranks is a task of its own, so no node can be replaced; start one dlaunch per node"};
    std::vector<MemberId> present = members.everybody();
    std::erase_if(present, [&](MemberId id) { return members.presence(id) == Presence::gone; });
    const std::vector<MemberId> named = members_named(name, present, members);
    if (named.empty())
        return {.text = fmt::format("it has no node {}; its hosts are {}", quote(name),
                                    list_some(members.hosts_of(present)))};
    if (named.size() > 1)
        return {.text = fmt::format("{} of its nodes are called {}; name one by its node rank, as `dlaunchctl status` "
                                    "shows it",
                                    named.size(), quote(name))};

    const MemberId id = named.front();
    const std::string& host = members.at(id).host;
    if (members.eligibility(id) == Eligibility::barred) return {.text = host + " is evicted already"};
    if (!members.has_replacement_for(id))
        return {.text = fmt::format("no spare can take the place of {}, and it cannot shrink; add a node, or start it "
                                    "with --spares or --nnodes MIN:MAX",
                                    host)};
    if (evict(id, Eviction::Cause::by_hand, reason, members).empty())
        return {.text = fmt::format("it has evicted {} nodes, which is the limit", most_evictions)};
    return {true, "evicting " + host};
}

std::string EvictionPolicy::evict_for_gpu_faults(const Attempt& ended, Membership& members) {
    if (!counts_failures(members.settings()) || ended.is_last() || ended.blame().was_told_to_stop()) return {};
    std::vector<std::string> lines;
    for (const auto& [id, fault] : ended.gpu_faults()) {
        if (members.presence(id) != Presence::present || members.is_evicted(id)) continue;
        std::string line = evict(id, Eviction::Cause::gpu_error, "it had a fatal GPU error", members);
        if (line.empty()) continue;
        failures_.count(node_name(id, members), {.evidence = fmt::format("attempt {}: {}", ended.number(), fault)});
        lines.push_back(fmt::format("{}: {}", line, fault));
    }
    if (lines.size() <= 1) return join(lines, "");
    return fmt::format("{}; and {} like it", lines.front(), count_of(std::ssize(lines) - 1, "node"));
}

std::string EvictionPolicy::evict_at_limit(MemberId id, int failures, Membership& members) {
    if (!counts_failures(members.settings()) || failures < members.settings().recovery.max_node_failures) return {};
    return evict(id, Eviction::Cause::failures,
                 fmt::format("it was the cause of {} (--max-node-failures)", count_of(failures, "failed attempt")),
                 members);
}

std::string EvictionPolicy::evict(MemberId id, Eviction::Cause cause, const std::string& reason, Membership& members) {
    if (!members.has_replacement_for(id) || failures_.evicted_count() >= most_evictions) return {};
    failures_.note_eviction(node_name(id, members), cause, reason);
    members.set_eligibility(id, eligibility_after(cause));
    return fmt::format("evicting {}: {}", members.at(id).host, reason);
}

}  // namespace dlaunch
