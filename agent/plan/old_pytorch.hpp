#pragma once

// PyTorch before 2.16 ignores the variables that ask for TLS to its store. These find such a one, and explain it.

#include <optional>
#include <string_view>

#include "agent/plan/program.hpp"
#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// For a program that serves its own store, which would be open without a word. Blocks: it asks the command's Python,
/// if it has one, for the version. The finding is an error under --store-tls, and else a warning.
void check_pytorch_has_tls(const Command& command, const Environment& environment, bool store_tls, NodeReport& report);

/// For a rank that has failed: the verdict, if the end of its standard error shows that a hosted store refused it.
[[nodiscard]] std::optional<Verdict> explain_keyless_rank(int rank, std::string_view errors);

}  // namespace dlaunch
