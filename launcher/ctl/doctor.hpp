#pragma once

#include <string>
#include <vector>

namespace dlaunch {

/// `dlaunchctl doctor [--json] [dlaunch's options]`. Returns 1 if it found an error.
[[nodiscard]] int run_doctor(std::vector<std::string> arguments);

}  // namespace dlaunch
