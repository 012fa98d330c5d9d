#include "rendezvousd/diagnosis/impasse_words.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "common/text.hpp"
#include "rendezvousd/diagnosis/evidence_words.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_other_places = 2;
constexpr std::size_t most_ranks_in_finding = 256;

std::string group_name(const Party& party) {
    const std::vector<ProcessGroup>& groups = party.ranks.front()->trace->groups;
    const auto group = std::ranges::find(groups, party.collective->group, &ProcessGroup::name);
    const std::string description =
        group == groups.end() || group->description == "undefined" ? "" : group->description;
    if (description == "default_pg") return {};
    return fmt::format(" of group {}", printable(description.empty() ? party.collective->group : description, 60));
}

/// "collective 57 of group 2 (all_reduce of Float[16, 2])".
std::string name_collective(const Party& party) {
    if (party.collective == nullptr) return "a wait for other ranks";
    const Collective& collective = *party.collective;
    const std::string operation = printable(collective.operation, 60);
    if (collective.is_message) {
        if (!collective.peer) return fmt::format("a {}", operation);
        return fmt::format("a {} {} rank {}", operation, operation == "send" ? "to" : "from", *collective.peer);
    }
    // NCCL's RAS does not tell as much.
    if (collective.number == 0 && operation.empty()) return "a collective";
    if (operation.empty()) return fmt::format("collective {}{}", collective.number, group_name(party));
    const bool has_tensors = !collective.tensors.empty() && !contains(operation, "barrier");
    return fmt::format("collective {}{} ({}{}{})", collective.number, group_name(party), operation,
                       has_tensors ? " of " : "", has_tensors ? printable(collective.tensors, 80) : "");
}

/// The line that began the collective. A main thread that has not gone on is still there.
std::string line_of(const Party& party) {
    const bool is_recorded = party.collective != nullptr && !party.collective->place.empty();
    const auto waiter = std::ranges::find_if(party.ranks, &Participant::waits);
    const RankState& state = (waiter == party.ranks.end() ? party.ranks.front() : *waiter)->state;
    const std::string place = is_recorded ? printable(party.collective->place) : place_of(state);
    return place.empty() ? "" : " at " + place;
}

/// "rank 2 (node01, pid 4711)", or "ranks 2-3".
std::string name_party(const Party& party) {
    return party.ranks.size() == 1 ? identify(party.ranks.front()->state) : name_ranks(numbers_of(party.ranks));
}

std::string_view is_or_are(const Party& party) { return party.ranks.size() == 1 ? "is" : "are"; }

/// Lines on what is amiss with these ranks and their nodes.
std::vector<std::string> list_evidence(const Participants& ranks, const RankStatus& status) {
    std::vector<const RankState*> states(ranks.size());
    std::ranges::transform(ranks, states.begin(), [](const Participant* each) { return &each->state; });
    return describe_evidence(states, status, few_evidence_lines);
}

WatchFinding describe_missing(const Impasse& impasse, const RankStatus& status) {
    const Party& odd = impasse.odd;
    const RankState& first = odd.ranks.front()->state;
    const bool is_recorded = impasse.waiting.collective != nullptr && !impasse.waiting.collective->is_message;
    WatchFinding finding{.headline = fmt::format("{} {} missing{}: {} {}", name_party(odd), is_or_are(odd),
                                                 is_recorded ? " from " + name_collective(impasse.waiting) : "",
                                                 odd.ranks.size() == 1 ? "it" : identify(first), whereabouts(first))};
    std::vector<std::string> lines;
    std::set<std::string> places{place_of(first)};
    for (const Participant* each : odd.ranks) {
        if (lines.size() < most_other_places && places.insert(place_of(each->state)).second)
            lines.push_back(fmt::format("{} {}", identify(each->state), whereabouts(each->state)));
    }
    extend(lines, list_evidence(odd.ranks, status));
    const std::string waiters = subject(numbers_of(impasse.waiting.ranks), "waits", "wait");
    const bool is_message = !is_recorded && impasse.waiting.collective != nullptr;
    lines.push_back(fmt::format("{}{}{}", waiters, is_message ? " in " + name_collective(impasse.waiting) : "",
                                line_of(impasse.waiting)));
    finding.details = join(lines, "\n");
    return finding;
}

WatchFinding describe_astray(const Impasse& impasse, const RankStatus& status) {
    const Party& odd = impasse.odd;
    const Party& rest = impasse.waiting;
    const std::string others =
        fmt::format("{} in {}{}", subject(numbers_of(rest.ranks), "is", "are"), name_collective(rest), line_of(rest));
    const std::string own = fmt::format(
        "{} is in {}{}", odd.ranks.size() == 1 && !impasse.is_even ? "it" : identify(odd.ranks.front()->state),
        name_collective(odd), line_of(odd));
    std::vector<std::string> lines = list_evidence(odd.ranks, status);
    lines.emplace_back(
        "every member of a group must call the same collectives in the same order, with tensors that fit");
    return {.headline = impasse.is_even
                            ? fmt::format("{} or {} is astray: {}, while {}", name_ranks(numbers_of(odd.ranks)),
                                          name_ranks(numbers_of(rest.ranks)), own, others)
                            : fmt::format("{} {} astray: {}, while {}", name_party(odd), is_or_are(odd), own, others),
            .details = join(lines, "\n")};
}

WatchFinding describe_network(const Impasse& impasse, const RankStatus& status) {
    const Party& all = impasse.waiting;
    std::vector<std::string> lines = list_evidence(all.ranks, status);
    if (lines.empty()) {
        lines.emplace_back(
            "no node shows a fault; a firewall or a switch may be dropping packets, and `dlaunchctl doctor` tests the "
            "nodes' network");
    }
    return {.headline = fmt::format("all ranks have arrived, so the network or a device holds them up: {} in {}{}",
                                    subject(numbers_of(all.ranks), "is", "are"), name_collective(all), line_of(all)),
            .details = join(lines, "\n")};
}

}  // namespace

WatchFinding describe_impasse(const Impasse& impasse, const RankStatus& status) {
    constexpr std::array by_kind{describe_missing, describe_astray, describe_network};
    WatchFinding finding = by_kind.at(static_cast<std::size_t>(impasse.kind))(impasse, status);
    finding.kind = impasse.kind;
    Participants named = impasse.odd.ranks;
    if (impasse.is_even) named.insert(named.end(), impasse.waiting.ranks.begin(), impasse.waiting.ranks.end());
    finding.ranks = numbers_of(named);
    finding.ranks.resize(std::min(finding.ranks.size(), most_ranks_in_finding));
    return finding;
}

}  // namespace dlaunch
