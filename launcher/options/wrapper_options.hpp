#pragma once

#include "launcher/options/options.hpp"
#include "launcher/options/setting_reader.hpp"

namespace dlaunch {

/// Reads --wrap and --wrap-ranks, after the program and --preload. It also warns of a container that would keep the
/// ranks' variables out, whether --wrap or PROGRAM starts that.
void read_wrapper(const SettingReader& reader, Options& options);

}  // namespace dlaunch
