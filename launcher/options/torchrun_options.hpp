#pragma once

#include "launcher/options/options.hpp"
#include "launcher/options/setting_reader.hpp"

namespace dlaunch {

/// Reads the options whose values are in torchrun's own notations: logs, --rdzv-conf, signals and plug-ins.
void read_torchrun_options(const SettingReader& reader, const Environment& environment, Options& options);

}  // namespace dlaunch
