#pragma once

#include <string>

#include "launcher/plan/plan.hpp"

namespace dlaunch {

[[nodiscard]] std::string plan_as_text(const Plan& plan, const Options& options);
[[nodiscard]] std::string plan_as_json(const Plan& plan, const Options& options);

}  // namespace dlaunch
