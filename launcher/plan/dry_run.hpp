#pragma once

#include <string>

#include "launcher/plan/plan.hpp"

namespace dlaunch {

[[nodiscard]] std::string plan_as_text(const Plan& plan);
[[nodiscard]] std::string plan_as_json(const Plan& plan);

}  // namespace dlaunch
