#pragma once

#include <string_view>

#include "launcher/plan/plan.hpp"

namespace dlaunch {

/// Throws a Failure if a setting's value makes a message larger than `limit`. It says how long the value may be.
void check_fits_message(std::string_view setting, std::string_view value, std::size_t message_bytes, std::size_t limit);

/// Throws a Failure if a setting could never be sent to the job's daemon, or would keep the ranks' output from the
/// launcher.
void check_message_limits(const Plan& plan);

}  // namespace dlaunch
