#pragma once

#include <string_view>

namespace dlaunch {

/// A daemon with this feature closes its side of a link right after Dismissed.
inline constexpr std::string_view hangs_up_on_dismissal = "hangs-up-on-dismissal";

}  // namespace dlaunch
