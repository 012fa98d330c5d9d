#pragma once

#include "rendezvousd/server/standing_service.hpp"

namespace dlaunch {

/// In Prometheus's text format. The only label that comes from outside is a key's name, whose letters need no escape.
/// A standby has no service.
[[nodiscard]] std::string describe_metrics(StandingService* service, const Journal* journal);

}  // namespace dlaunch
