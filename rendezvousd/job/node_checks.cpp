#include "rendezvousd/job/node_checks.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "common/text.hpp"
#include "common/version.hpp"

namespace dlaunch {
namespace {

using Members = std::vector<const Member*>;
using Findings = std::vector<JobFinding>;

/// How far clocks may differ unremarked. It is far beyond what the trip to the daemon adds, even while thousands join.
constexpr Duration tolerated_clock_offset = 5s;

/// Hosts by some value of theirs, both in the order of first appearance.
class Groups {
public:
    struct Group {
        std::string value;
        std::vector<std::string> hosts;
    };

    /// Returns whether the value is new.
    bool add(const std::string& value, const std::string& host) {
        const auto [place, is_new] = places_.try_emplace(value, groups_.size());
        if (is_new) groups_.push_back({value});
        if (seen_.emplace(place->second, host).second) groups_[place->second].hosts.push_back(host);
        return is_new;
    }

    [[nodiscard]] const std::vector<Group>& all() const { return groups_; }

private:
    std::vector<Group> groups_;
    std::map<std::string, std::size_t> places_;
    std::set<std::pair<std::size_t, std::string>> seen_;
};

void name_odd_ones(const std::string& subject, const Groups& groups, bool is_error, const std::string& fix,
                   Findings& findings) {
    if (groups.all().size() < 2) return;
    const auto& usual =
        *std::ranges::max_element(groups.all(), {}, [](const Groups::Group& group) { return group.hosts.size(); });
    const std::string agreement = usual.hosts.size() == 1
                                      ? fmt::format("{} has {}", usual.hosts.front(), printable(usual.value))
                                      : fmt::format("{} nodes agree on {}", usual.hosts.size(), printable(usual.value));
    for (const auto& odd : groups.all()) {
        if (&odd == &usual) continue;
        findings.push_back({is_error, odd.hosts,
                            fmt::format("{}: {}; {}{}{})", printable(subject), agreement, list_some(odd.hosts),
                                        odd.hosts.size() == 1 ? " differs (" : " differ (", printable(odd.value)),
                            printable(fix)});
    }
}

void gather_own_findings(const Members& members, bool job_has_gpus, Findings& findings) {
    Groups groups;
    std::vector<const Finding*> examples;
    const bool one_host =
        std::ranges::all_of(members, [&](const Member* member) { return member->host == members.front()->host; });
    for (const Member* member : members) {
        for (const Finding& finding : member->report.findings) {
            if (finding.only_across_hosts && one_host) continue;
            if (groups.add(finding.text, member->host)) examples.push_back(&finding);
        }
    }
    for (std::size_t index = 0; index < examples.size(); ++index) {
        const auto& [severity, text, fix, only_across_hosts] = *examples[index];
        const std::vector<std::string>& hosts = groups.all()[index].hosts;
        findings.push_back({severity == Severity::error || (severity == Severity::error_for_nccl && job_has_gpus),
                            hosts, fmt::format("{}: {}", list_some(hosts, 4), printable(text, 500)), printable(fix)});
    }
}

void check_versions(const Members& members, Findings& findings) {
    Groups versions;
    bool compatible = true;
    for (const Member* member : members) {
        const std::string& own = member->report.version;
        versions.add(own, member->host);
        compatible = compatible && are_compatible(own, members.front()->report.version);
    }
    name_odd_ones("dlaunch version", versions, !compatible, "install the same on every node", findings);
}

/// Returns whether all nodes have GPUs or none has.
bool check_gpu_presence(const Members& members, Findings& findings) {
    Groups presence;
    for (const Member* member : members) {
        if (const auto gpus = member->report.gpus) presence.add(*gpus > 0 ? "some" : "none", member->host);
    }
    if (presence.all().size() < 2) return true;
    const bool none_first = presence.all().front().value == "none";
    const auto& without = presence.all()[none_first ? 0 : 1].hosts;
    const auto& with = presence.all()[none_first ? 1 : 0].hosts;
    findings.push_back({true, without,
                        fmt::format("{}{} no GPU, but {}{}", list_some(without), without.size() == 1 ? " has" : " have",
                                    list_some(with, 4), with.size() == 1 ? " has" : " have"),
                        "ask for GPUs on every node, or use --gpu-bind none for a CPU job"});
    return false;
}

void check_gpu_claims(const Members& members, Findings& findings) {
    struct Claims {
        int ranks = 0;
        std::map<std::string, int> by_gpu;
    };
    std::map<std::pair<std::string, Address>, Claims> hosts;
    for (const Member* member : members) {
        const Address where = member->route.within_host() ? Address::loopback() : member->route.peer.address;
        if (member->report.gpu_claims.empty()) continue;
        Claims& claims = hosts[{member->host, where}];
        claims.ranks += member->ranks;
        for (const std::string& gpu : member->report.gpu_claims) ++claims.by_gpu[gpu];
    }
    for (const auto& [host, claims] : hosts) {
        const auto shared = std::ranges::max_element(claims.by_gpu, {}, [](const auto& entry) { return entry.second; });
        if (shared->second == 1) continue;
        findings.push_back(
            {true,
             {host.first},
             fmt::format("{}: {} on {}, so GPU {} is given to {} ranks", host.first, count_of(claims.ranks, "rank"),
                         count_of(std::ssize(claims.by_gpu), "GPU"), printable(shared->first), shared->second),
             std::string{too_few_gpus_fix}});
    }
}

/// Finds nodes that have no address to tell them apart. Containers on one host's network share its addresses rightly,
/// and they call from one of them.
void check_addresses(const Members& members, Findings& findings) {
    const auto calls_from_elsewhere = [](const Member* member) {
        if (member->route.tunnelled) return true;
        return !member->route.within_host() &&
               std::ranges::count(member->addresses, member->route.peer.address.text()) == 0;
    };
    std::map<std::vector<std::string>, const Member*> holders;
    for (const Member* member : members) {
        if (member->addresses.empty()) continue;
        const Member* first = holders.try_emplace(member->addresses, member).first->second;
        if (first->shares_host_with(*member) || !(calls_from_elsewhere(first) || calls_from_elsewhere(member)))
            continue;
        findings.push_back(
            {false,
             {first->host, member->host},
             fmt::format("{} and {} both report the address {}", first->name(), member->name(),
                         printable(member->addresses.front())),
             member->addresses_fixed
                 ? "give each node its own --local-addr, or a --network on which they differ"
                 : "Gloo and NCCL cannot connect them; give containers the host's network (--network host in Docker)"});
        return;
    }
}

void compare_facts(const Members& members, bool compare_gpu_counts, Findings& findings) {
    Groups gpu_counts;
    std::map<std::string, std::pair<Groups, std::string>> facts;
    for (const Member* member : members) {
        // Agents that share a host's GPUs may well hold different numbers of them.
        if (member->report.gpus && !member->task &&
            (member == members.front() || member->host != members.front()->host)) {
            gpu_counts.add(std::to_string(*member->report.gpus), member->host);
        }
        for (const Fact& fact : member->report.facts) {
            facts.try_emplace(fact.name, Groups{}, fact.fix).first->second.first.add(fact.value, member->host);
        }
    }
    if (compare_gpu_counts)
        name_odd_ones("GPU count", gpu_counts, false, "if that is not intended, ask for the same number on each node",
                      findings);
    for (const auto& [name, fact] : facts) name_odd_ones(name, fact.first, false, fact.second, findings);
}

void compare_clocks(const Members& members, Findings& findings) {
    const auto clock_of = [](const Member* member) { return static_cast<double>(member->report.clock_ms); };
    Members by_clock = members;
    const auto median = by_clock.begin() + (std::ssize(by_clock) - 1) / 2;
    std::ranges::nth_element(by_clock, median, {}, clock_of);

    Groups offsets;
    for (const Member* member : members) {
        const double offset = std::clamp(clock_of(member) - clock_of(*median), -1e15, 1e15);
        const auto distance = Duration{static_cast<Duration::rep>(std::abs(offset))};
        const std::string shown = describe(std::chrono::round<std::chrono::seconds>(distance));
        offsets.add(distance <= tolerated_clock_offset ? "the time"
                                                       : fmt::format("{}{}", shown, offset > 0 ? " ahead" : " behind"),
                    member->host);
    }
    name_odd_ones("clock", offsets, false, "ask an administrator to check NTP; logs and file times will mislead",
                  findings);
}

}  // namespace

std::vector<JobFinding> check_nodes(const std::vector<const Member*>& members) {
    Findings findings;
    gather_own_findings(
        members, std::ranges::any_of(members, [](const Member* member) { return member->report.gpus > 0; }), findings);
    check_versions(members, findings);
    check_gpu_claims(members, findings);
    check_addresses(members, findings);
    compare_facts(members, check_gpu_presence(members, findings), findings);
    compare_clocks(members, findings);
    Findings sorted;
    for (const bool errors : {true, false}) {
        std::ranges::copy_if(findings, std::back_inserter(sorted),
                             [&](const JobFinding& finding) { return finding.is_error == errors; });
    }
    return sorted;
}

std::string describe(const std::vector<JobFinding>& findings, std::string_view prefix) {
    constexpr std::size_t most_lines = 8;
    std::vector<std::string> lines;
    for (const JobFinding& finding : findings) {
        if (lines.size() == most_lines) {
            lines.push_back(fmt::format("and {} more; `dlaunchctl doctor` lists them", findings.size() - most_lines));
            break;
        }
        lines.push_back(fmt::format("{}{}; {}", prefix, finding.text, finding.fix));
    }
    return join(lines, "\n");
}

std::string describe_fatal(std::vector<JobFinding> findings, const std::vector<const Member*>& members) {
    std::erase_if(findings, [](const JobFinding& finding) { return !finding.is_error; });
    const bool fatal =
        std::ranges::all_of(members, [](const Member* member) { return member->report.errors_are_fatal; });
    return fatal && !findings.empty() ? describe(findings, "") : "";
}

}  // namespace dlaunch
