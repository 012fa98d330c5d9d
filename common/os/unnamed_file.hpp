#pragma once

#include "common/os/descriptor.hpp"

namespace dlaunch {

/// An empty file that has no name, and so goes with its last descriptor. It is in memory, or before Linux 3.17 in /tmp.
[[nodiscard]] UniqueFd make_unnamed_file();

}  // namespace dlaunch
