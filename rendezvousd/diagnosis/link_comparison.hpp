#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/node_report.hpp"

namespace dlaunch {

/// Two nodes, by their numbers, that test the link between them.
struct NodePair {
    int caller = 0;
    int answerer = 0;

    auto operator<=>(const NodePair&) const = default;
};

struct LinkResult {
    enum class Outcome : int { unreachable, stalled, measured, too_slow_to_measure };
    Outcome outcome = Outcome::unreachable;
    /// In bits per second, over both directions. For a link that is too slow to measure, more than it has.
    std::int64_t rate = 0;
    /// The same without the time for which either end waited for a CPU. A busy node does not have a slow link.
    std::int64_t rate_if_idle = 0;
};

/// Chooses the pairs in which the doctor's nodes test their links, and singles out a node that does badly with every
/// partner. Each node first meets its two neighbours, and a suspect then meets nodes that have done well.
class LinkComparison {
public:
    struct Node {
        std::string host;
        /// Nodes that have the same share a host, and no link.
        std::string address;
    };

    explicit LinkComparison(std::vector<Node> nodes) : nodes_{std::move(nodes)}, tests_(nodes_.size()) {}

    /// The pairs that are to test at once; no node is in two. Empty when all is known.
    [[nodiscard]] std::vector<NodePair> next_pairs();
    void record(NodePair pair, const LinkResult& result);
    [[nodiscard]] std::optional<Finding> finding_for(int node) const;

private:
    struct Test {
        int partner = 0;
        LinkResult result;
    };

    [[nodiscard]] std::vector<NodePair> neighbours(int round) const;
    [[nodiscard]] std::vector<NodePair> retests(int round) const;
    [[nodiscard]] const std::vector<Test>& tests_of(int node) const { return tests_[static_cast<std::size_t>(node)]; }
    [[nodiscard]] const Node& at(int node) const { return nodes_[static_cast<std::size_t>(node)]; }
    [[nodiscard]] std::int64_t best(int node, std::int64_t LinkResult::* rate) const;
    /// The median of the nodes' best rates, over those that have one.
    [[nodiscard]] std::int64_t usual_rate() const;
    [[nodiscard]] bool is_suspect(int node, std::int64_t usual) const;
    /// Those with which the node could connect and never pass data, each as often as that was tried.
    [[nodiscard]] std::map<int, int> stalled_partners(int node) const;

    std::vector<Node> nodes_;
    std::vector<std::vector<Test>> tests_;
    int round_ = 0;
};

}  // namespace dlaunch
