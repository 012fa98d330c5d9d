#include "rendezvousd/diagnosis/evidence_words.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {

std::vector<std::string> describe_evidence(const std::vector<const RankState*>& ranks, const RankStatus& status,
                                           std::size_t most_lines) {
    constexpr std::size_t longest_phrase = 300;
    std::set<std::string_view> hosts;
    for (const RankState* rank : ranks) hosts.insert(rank->host);

    std::vector<std::string> lines;
    // Each of a node's tasks sees the same.
    std::set<std::pair<std::string_view, std::string_view>> told;
    const auto add_nodes = [&](NodeEvidence::Kind kind) {
        for (const NodeEvidence& seen : status.node_evidence) {
            if (std::min(seen.kind, NodeEvidence::Kind::hint) == kind && hosts.contains(seen.host) &&
                told.emplace(seen.host, seen.text).second)
                lines.push_back(fmt::format("on {}, {}", printable(seen.host), printable(seen.text, longest_phrase)));
        }
    };
    add_nodes(NodeEvidence::Kind::fault);
    for (const RankState* rank : ranks) {
        for (const std::string& phrase : rank->evidence)
            lines.push_back(fmt::format("{} {}", identify(*rank), printable(phrase, longest_phrase)));
    }
    add_nodes(NodeEvidence::Kind::symptom);
    add_nodes(NodeEvidence::Kind::hint);
    if (const std::size_t all = lines.size(); all > most_lines) {
        lines.resize(most_lines - 1);
        lines.push_back(fmt::format("and {} more like these", all - lines.size()));
    }
    return lines;
}

std::string describe_all_evidence(const RankStatus& status, std::size_t most_lines) {
    std::vector<const RankState*> ranks(status.ranks.size());
    std::ranges::transform(status.ranks, ranks.begin(), [](const RankState& rank) { return &rank; });
    std::string text;
    for (const std::string& line : describe_evidence(ranks, status, most_lines)) text += '\n' + line;
    return text;
}

}  // namespace dlaunch
