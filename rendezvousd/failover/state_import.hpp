#pragma once

#include "rendezvousd/failover/etcd_settings.hpp"
#include "rendezvousd/store/journal.hpp"

namespace dlaunch {

/// Makes these entries the state in etcd, all or none. It blocks. Throws a Failure if etcd has a state already, a
/// daemon uses the prefix, or etcd does not take them.
void import_into_etcd(const EtcdSettings& settings, const std::vector<JournalEntry>& entries);

}  // namespace dlaunch
