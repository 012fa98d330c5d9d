#pragma once

#include <optional>
#include <string>
#include <vector>

#include "common/protocol/eviction.hpp"
#include "common/protocol/failure_evidence.hpp"
#include "common/time.hpp"

namespace dlaunch {

/// It bounds a job's record, and the list in its verdict.
inline constexpr int most_evictions = 64;

/// What a node is known by, also when its agent has been started again.
struct NodeName {
    std::string host;
    /// Only where several agents of the job share the host. Elsewhere, any agent on it is this node.
    std::optional<int> pid;

    [[nodiscard]] bool is_agent(const std::string& agents_host, int agents_pid) const {
        return host == agents_host && pid.value_or(agents_pid) == agents_pid;
    }
};

/// One attempt whose cause was on one node.
struct NodeFailure {
    /// Equal for failures that are alike. Empty if the node left, was lost, or found a fault in a GPU.
    std::string signature;
    int node_rank = 0;
    /// How long the attempt had run.
    Duration lasted{};
    std::string evidence;
};

/// A node that has caused failures, or has been evicted. This, and what it holds, is a stored format.
struct SuspectRecord {
    NodeName name;
    int failures = 0;
    /// The latest few, the oldest first.
    std::vector<NodeFailure> latest;
    std::optional<Eviction::Cause> evicted_for;
    std::string reason;
};

struct NodeFailuresRecord {
    /// The one that failed last comes last.
    std::vector<SuspectRecord> suspects;
    /// The signatures of failures that have proved to be the program's.
    std::vector<std::string> programs_failures;
};

/// The line in which a rank tells of a fault that only a reset or a repair of its GPU mends. Empty if there is none.
[[nodiscard]] std::string find_fatal_gpu_error(const RankEvidence& evidence);

/// Counts the failed attempts that each node has caused, keeps the evidence against those that are evicted, and tells
/// a bad node from a bug that moves on with its rank.
class NodeFailures {
public:
    explicit NodeFailures(NodeFailuresRecord record = {}) : record_{std::move(record)} {}

    /// Looks for evicted nodes whose failure this one repeats, in a round of that many nodes. Those were not to blame,
    /// so they are forgotten and returned, and from then on such a failure `is_the_programs`.
    [[nodiscard]] std::vector<NodeName> acquit(const NodeFailure& failure, int nodes);
    [[nodiscard]] bool is_the_programs(const NodeFailure& failure) const;
    /// Whether the node in this place before was evicted for the same GPU error, in an attempt that went the same way.
    [[nodiscard]] bool repeats_gpu_error(const NodeFailure& failure, int nodes) const;

    /// Returns how many failures the node has caused, with this one.
    int count(const NodeName& node, NodeFailure failure);
    void note_eviction(const NodeName& node, Eviction::Cause cause, std::string reason);
    /// The node keeps its count.
    void take_back(const std::string& host, int pid);

    /// Null if nothing is known against that agent's node.
    [[nodiscard]] const SuspectRecord* find(const std::string& host, int pid) const;
    [[nodiscard]] int evicted_count() const;
    /// For a verdict. Where there is too much evidence for that, the earliest nodes go without.
    [[nodiscard]] std::vector<Eviction> evictions() const;
    [[nodiscard]] const NodeFailuresRecord& record() const { return record_; }

private:
    /// Makes the node's record the last, or adds one.
    SuspectRecord& bring_up(const NodeName& node);

    NodeFailuresRecord record_;
};

}  // namespace dlaunch
