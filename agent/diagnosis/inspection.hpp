#pragma once

#include <memory>

#include "agent/diagnosis/local_rank.hpp"
#include "agent/diagnosis/stack_collection.hpp"
#include "agent/watch/hook_reader.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// The part of answering an inquiry that can block: a look at /proc, at the ranks' hooks, and into PATH for programs
/// that can read stacks.
struct Inspection {
    struct Result {
        RankStatus status;
        /// The ranks whose stacks are still to be read.
        std::vector<StackTarget> targets;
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

    [[nodiscard]] Result operator()() const;
};

}  // namespace dlaunch
