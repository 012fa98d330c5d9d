#include "rendezvousd/diagnosis/link_comparison.hpp"

#include <algorithm>
#include <set>

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// The third closes a ring of an odd number of nodes.
constexpr int neighbour_rounds = 3;
constexpr int retest_rounds = 2;
/// Links that are alike differ by less, even on a shared network.
constexpr std::int64_t slow_link_factor = 4;

std::string describe_rate(std::int64_t bits_per_second) {
    const double megabits = static_cast<double>(bits_per_second) / 1e6;
    return megabits < 1000 ? fmt::format("{:.0f} Mbit/s", megabits) : fmt::format("{:.1f} Gbit/s", megabits / 1000);
}

}  // namespace

std::vector<NodePair> LinkComparison::next_pairs() {
    std::vector<NodePair> pairs;
    while (pairs.empty() && round_ < neighbour_rounds + retest_rounds) {
        const int round = round_++;
        pairs = round < neighbour_rounds ? neighbours(round) : retests(round - neighbour_rounds);
        std::erase_if(pairs, [&](NodePair pair) { return at(pair.caller).address == at(pair.answerer).address; });
    }
    return pairs;
}

std::vector<NodePair> LinkComparison::neighbours(int round) const {
    const int count = static_cast<int>(nodes_.size());
    std::vector<NodePair> pairs;
    for (int node = 0; node < count; ++node) {
        const bool closes_odd_ring = node == count - 1 && count % 2 == 1;
        if ((closes_odd_ring ? 2 : node % 2) == round) pairs.push_back({node, (node + 1) % count});
    }
    return pairs;
}

std::vector<NodePair> LinkComparison::retests(int round) const {
    const std::int64_t usual = usual_rate();
    std::vector<int> suspects;
    std::vector<int> sound;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
        if (!tests_of(node).empty()) (is_suspect(node, usual) ? suspects : sound).push_back(node);
    }
    // Where there are too few partners, the second round begins with those that the first left out.
    if (round > 0) std::ranges::reverse(suspects);
    std::vector<NodePair> pairs;
    std::set<int> busy;
    const auto add = [&](int caller, int answerer) {
        if (busy.contains(caller) || busy.contains(answerer)) return;
        busy.insert({caller, answerer});
        pairs.push_back({caller, answerer});
    };
    for (std::size_t index = 0; index < std::min(suspects.size(), sound.size()); ++index)
        add(suspects[index], sound[(index + static_cast<std::size_t>(round)) % sound.size()]);
    for (const int node : sound) {
        for (const auto& [partner, tries] : stalled_partners(node)) {
            if (tries == 1) add(node, partner);
        }
    }
    return pairs;
}

void LinkComparison::record(NodePair pair, const LinkResult& result) {
    tests_.at(static_cast<std::size_t>(pair.caller)).push_back({pair.answerer, result});
    tests_.at(static_cast<std::size_t>(pair.answerer)).push_back({pair.caller, result});
}

std::int64_t LinkComparison::best(int node, std::int64_t LinkResult::* rate) const {
    std::int64_t highest = 0;
    for (const Test& test : tests_of(node)) highest = std::max(highest, test.result.*rate);
    return highest;
}

std::int64_t LinkComparison::usual_rate() const {
    std::vector<std::int64_t> rates;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
        if (const std::int64_t rate = best(node, &LinkResult::rate); rate > 0) rates.push_back(rate);
    }
    std::ranges::sort(rates);
    return rates.empty() ? 0 : rates[rates.size() / 2];
}

bool LinkComparison::is_suspect(int node, std::int64_t usual) const {
    return !tests_of(node).empty() && best(node, &LinkResult::rate_if_idle) < usual / slow_link_factor;
}

std::map<int, int> LinkComparison::stalled_partners(int node) const {
    std::map<int, int> tries;
    for (const Test& test : tests_of(node)) {
        if (test.result.outcome == LinkResult::Outcome::stalled) ++tries[test.partner];
    }
    for (const Test& test : tests_of(node)) {
        if (test.result.rate > 0) tries.erase(test.partner);
    }
    return tries;
}

std::optional<Finding> LinkComparison::finding_for(int node) const {
    const std::int64_t usual = usual_rate();
    const auto hosts_of = [this](const std::set<int>& numbers) {
        std::vector<std::string> hosts;
        hosts.reserve(numbers.size());
        for (const int number : numbers) hosts.push_back(at(number).host);
        return list_some(hosts, 4);
    };
    std::set<int> partners;
    if (!is_suspect(node, usual)) {
        for (const auto& [partner, tries] : stalled_partners(node)) {
            if ((tries > 1 || usual == 0) && !is_suspect(partner, usual)) partners.insert(partner);
        }
        if (partners.empty()) return std::nullopt;
        return Finding{Severity::error, fmt::format("connects to {}, but no data passes", hosts_of(partners)),
                       "check the MTU of both ends, and of the switches between them"};
    }

    for (const Test& test : tests_of(node)) partners.insert(test.partner);
    const std::int64_t rate = best(node, &LinkResult::rate);
    if (rate == 0) {
        return Finding{Severity::error,
                       fmt::format("its link is broken: no data passes to or from {}, while other pairs of nodes work",
                                   hosts_of(partners)),
                       "exclude the node, and have its firewall, its MTU and its switch port checked"};
    }
    const bool is_measured = std::ranges::any_of(
        tests_of(node), [](const Test& test) { return test.result.outcome == LinkResult::Outcome::measured; });
    return Finding{
        Severity::warning,
        fmt::format("its link is slow: {} {} with {}, while other pairs of nodes reach {}",
                    is_measured ? "at best" : "under", describe_rate(rate), hosts_of(partners), describe_rate(usual)),
        "every collective waits for it; exclude the node, and have its cable and its switch port checked"};
}

}  // namespace dlaunch
