#pragma once

#include "agent/launch_messages.hpp"
#include "agent/node/scratch_folder.hpp"
#include "agent/plan/survey.hpp"

namespace dlaunch {

struct LaunchedSurvey {
    /// Why the agent cannot enter the launcher's working directory. There is no survey then.
    std::optional<Verdict> failure;
    Survey survey;
};

/// Enters the launcher's working directory, and surveys the node under the launcher's variables. It blocks, so run it
/// in a BlockingCall.
[[nodiscard]] LaunchedSurvey survey_for_launch(const Launch& launch, const ScratchFolder& scratch);

}  // namespace dlaunch
