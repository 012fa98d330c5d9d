#pragma once

// The ranks' variables from --env-file and --env.

#include <string>
#include <vector>

#include "launcher/options/setting_reader.hpp"

namespace dlaunch {

/// Returns NAME=VALUE for each, and adds to `warnings` where a shell would have read a value otherwise.
/// Throws a Failure.
[[nodiscard]] std::vector<std::string> read_extra_variables(const SettingReader& reader, const Environment& environment,
                                                            std::vector<std::string>& warnings);

}  // namespace dlaunch
