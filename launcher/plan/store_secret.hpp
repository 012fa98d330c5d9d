#pragma once

#include "launcher/plan/plan.hpp"

namespace dlaunch {

/// For --store-tls: gives the plan a secret that all of the job's agents have, and that nobody else has. Peers must
/// share one already, so the plan's rendezvous must have got its key. Throws a Failure if they have none.
void choose_store_secret(const Options& options, const Environment& environment, Plan& plan);

}  // namespace dlaunch
