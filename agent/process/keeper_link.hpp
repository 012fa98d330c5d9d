#pragma once

#include <list>

#include "agent/process/descriptor_sender.hpp"
#include "agent/process/keeper.hpp"
#include "agent/process/keeper_messages.hpp"
#include "common/net/link.hpp"
#include "common/os/blocking_call.hpp"

namespace dlaunch {

/// The agent's conversation with its keeper. Nothing here blocks, even if the keeper is stopped.
class KeeperLink {
public:
    struct Handlers {
        std::function<void(const KeeperMessage&)> message;
        /// The keeper has died.
        Callback closed;
        /// It is no longer backed up.
        Callback drained;
    };

    KeeperLink(EventLoop& loop, Keeper& keeper, Handlers handlers);

    void send(const KeeperMessage& message, const std::vector<int>& descriptors = {});
    /// For orders that must be obeyed even if somebody has stopped the keeper.
    void wake() const {
        if (endings_.empty()) keeper_.wake();
    }
    /// The keeper is behind with its reading.
    [[nodiscard]] bool backed_up() const { return commands_.backed_up(); }
    [[nodiscard]] const ScratchFolder& scratch_folder() const { return keeper_.scratch_folder(); }

    /// Hears no more, and calls back when the keeper and every process of the job are gone.
    void end(Keeper::Ending ending, Callback ended);

private:
    EventLoop& loop_;
    Keeper& keeper_;
    DescriptorSender commands_;
    Link reports_;
    std::list<BlockingCall> endings_;
};

}  // namespace dlaunch
