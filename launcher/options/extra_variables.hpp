#pragma once

// The ranks' variables from --env-file and --env.

#include <string>
#include <string_view>
#include <vector>

#include "launcher/options/setting_reader.hpp"

namespace dlaunch {

/// Returns NAME=VALUE for each, and adds to `warnings` where a shell would have read a value otherwise.
/// Throws a Failure.
[[nodiscard]] std::vector<std::string> read_extra_variables(const SettingReader& reader, const Environment& environment,
                                                            std::vector<std::string>& warnings);

/// Whether the text begins with NAME=, where the name is in capitals as those of variables usually are.
[[nodiscard]] bool begins_with_assignment(std::string_view text);

}  // namespace dlaunch
