#pragma once

// What the user does to the variables that ranks inherit. It may narrow a node's grant of GPUs, but never widen it.

#include "agent/plan/setup_transcript.hpp"
#include "agent/plan/survey.hpp"

namespace dlaunch {

/// Lays the variables of --env and --env-file over the inherited ones.
[[nodiscard]] Environment add_extra_variables(const Environment& inherited, Environment extra, NodeReport& report);

/// Gives a survey that has only begun the variables and the directory that --setup has left, or its failure. It blocks.
void adopt_setup(const AgentSpec& spec, const SetupTranscript& setup, Survey& survey);

}  // namespace dlaunch
