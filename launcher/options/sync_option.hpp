#pragma once

#include "launcher/options/options.hpp"

namespace dlaunch {

/// Makes the folder of --sync, if there is one, the place where ranks run. Call it once the program and --chdir have
/// been read. Throws a Failure.
void apply_sync_option(const std::string& folder, const Environment& environment, Options& options);

}  // namespace dlaunch
