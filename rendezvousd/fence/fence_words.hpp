#pragma once

// What the user is told of a fence that cannot be completed. `ranks` is as in "ranks 8-15 on node02".

#include <string>
#include <string_view>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

[[nodiscard]] Verdict fence_too_large_verdict();
[[nodiscard]] Verdict other_protocol_verdict(std::string_view host, std::string_view its_protocol,
                                             std::string_view protocol);
/// The ranks have all exited 0. `first` is the first of them.
[[nodiscard]] Verdict left_before_fence_verdict(std::string_view ranks, const Culprit& first,
                                                std::string_view protocol);
[[nodiscard]] std::string late_for_fence_note(std::string_view ranks, Duration waited, std::string_view protocol);

}  // namespace dlaunch
