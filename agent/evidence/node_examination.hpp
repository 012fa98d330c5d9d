#pragma once

#include <optional>
#include <vector>

#include "agent/evidence/gpu_evidence.hpp"
#include "agent/evidence/link_states.hpp"
#include "agent/evidence/process_sample.hpp"
#include "agent/evidence/rank_family.hpp"
#include "common/protocol/rank_status.hpp"

namespace dlaunch {

/// What a node's evidence is measured against.
struct NodeBaseline {
    TimePoint began;
    GpuNames gpus;
    /// Nothing in a job of one agent, which needs no link.
    std::optional<LinkStates> links;
};

/// One search for what is amiss with a node and its ranks' processes. Both of its steps block. NVML works, and the
/// processes run, while the caller does other things between them.
class NodeExamination {
public:
    NodeExamination(NodeBaseline baseline, std::vector<RankFamily> ranks);

    /// Adds the evidence of the ranks and of the node.
    void finish(RankStatus& status);

private:
    /// The first look at a process that showed something.
    struct Suspect {
        const RankFamily* rank = nullptr;
        ProcessSample sample;
    };

    void examine_suspects(RankStatus& status) const;
    [[nodiscard]] std::vector<NodeEvidence> examine_connections(const RankStatus& status) const;

    NodeBaseline baseline_;
    std::vector<RankFamily> ranks_;
    std::optional<GpuCheck> gpu_check_;
    std::int64_t swap_ins_ = 0;
    std::vector<Suspect> suspects_;
    TimePoint sampled_;
};

}  // namespace dlaunch
