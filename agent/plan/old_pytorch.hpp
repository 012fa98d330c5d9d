#pragma once

// PyTorch before 2.16 ignores the variables that ask for TLS to its store. These find such a one, and explain it.

#include <optional>
#include <string_view>

#include "agent/plan/program.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// For a program that serves its own store, which would be open without a word. Blocks: it asks Python for the
/// version. The finding is an error under --store-tls, if that Python is sure to run the program.
void check_pytorch_has_tls(const AgentSpec& spec, const Command& command, const Environment& environment,
                           NodeReport& report);

/// For a rank that has failed: the verdict, if the end of its standard error shows that a hosted store refused it.
[[nodiscard]] std::optional<Verdict> explain_keyless_rank(int rank, std::string_view errors);

}  // namespace dlaunch
