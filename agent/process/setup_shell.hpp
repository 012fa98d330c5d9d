#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "agent/plan/setup_transcript.hpp"
#include "agent/process/descriptor_sender.hpp"
#include "agent/process/keeper.hpp"
#include "agent/process/keeper_messages.hpp"
#include "common/net/stream.hpp"

namespace dlaunch {

/// Runs --setup in a bash under the keeper, which therefore ends it and all that it has started, however the agent
/// goes. Keep this object until the job ends: it reads the output of whatever the text has left running.
class SetupShell {
public:
    using Ended = std::function<void(const SetupTranscript&)>;

    /// `order` has the path of bash, and the state to start it in. `ended` may give the keeper to a KeeperLink.
    /// Throws a Failure.
    SetupShell(EventLoop& loop, Keeper& keeper, SpawnRank order, const std::vector<std::string>& texts, Ended ended);

    [[nodiscard]] const SetupTranscript& transcript() const { return transcript_; }

private:
    void await_output(Watch& watch);
    /// Returns false at the end of the output.
    bool read_output();
    void end();

    Ended ended_;
    SetupTranscript transcript_;
    std::optional<DescriptorSender> keeper_commands_;
    std::optional<Stream> link_;
    UniqueFd output_;
    std::optional<Watch> output_watch_;
};

[[nodiscard]] std::string_view setup_script();

}  // namespace dlaunch
