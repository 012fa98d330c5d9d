#pragma once

#include <memory>

#include "agent/diagnosis/local_rank.hpp"
#include "agent/diagnosis/ras_watch.hpp"
#include "agent/diagnosis/stack_collection.hpp"
#include "agent/evidence/node_examination.hpp"
#include "agent/watch/hook_reader.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The part of answering an inquiry that can block: a look at /proc, at the ranks' hooks or NCCL's RAS, at the node,
/// and into PATH for programs that can read stacks.
struct Inspection {
    struct Result {
        RankStatus status;
        /// The ranks whose stacks are still to be read.
        std::vector<StackTarget> targets;
        /// This agent was to follow RAS, and its ranks serve it.
        bool follows_ras = false;
    };

    Inquire question;
    /// What the agent knows by itself.
    RankStatus known;
    LocalRankMap ranks;
    std::uint16_t master_port = 0;
    Environment environment;
    std::filesystem::path program;
    /// Null under --watch off.
    std::shared_ptr<HookReader> hooks;
    /// Likewise, and where the ranks' variables turn RAS off.
    std::optional<RasAccess> ras;
    NodeBaseline baseline;

    [[nodiscard]] Result operator()() const;

private:
    /// A routine look does not.
    [[nodiscard]] bool wants_evidence() const;
    /// For ranks whose hooks have no traces. Returns `follows_ras`.
    [[nodiscard]] bool read_ras(const TraceRequest& request, const std::vector<RankFamily>& families,
                                RankStatus& status) const;
};

}  // namespace dlaunch
