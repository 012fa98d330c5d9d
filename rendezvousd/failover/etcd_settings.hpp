#pragma once

#include "common/etcd/etcd_client.hpp"

namespace dlaunch {

struct EtcdSettings {
    std::vector<EtcdUrl> members;
    TlsFiles tls;
    /// Every key begins with it. It ends in a slash.
    std::string prefix = "/dlaunch/";
    /// How long a leader serves without a renewal.
    Duration lease = 5s;
    /// Whether the leader drops etcd's old history.
    bool compacts = true;

    /// A leader can ask five members before its lease ends.
    [[nodiscard]] EtcdAccess access() const { return {members, tls, std::max<Duration>(lease / 5, 1s), 8U << 20U}; }
    bool operator==(const EtcdSettings&) const = default;
};

}  // namespace dlaunch
