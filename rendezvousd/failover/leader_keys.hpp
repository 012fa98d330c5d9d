#pragma once

#include "rendezvousd/failover/election.hpp"
#include "rendezvousd/failover/etcd_settings.hpp"

namespace dlaunch {

/// The two keys in etcd that hold a LeaderRecord. Every call blocks, and may throw an EtcdError.
class LeaderKeys {
public:
    /// `own` is what a claim writes: an id, a lease and an address. Throws a Failure if a file for TLS cannot be used.
    LeaderKeys(const EtcdSettings& settings, LeaderRecord own);

    [[nodiscard]] Election::Answer carry_out(const Election::Request& request, TimePoint deadline);
    [[nodiscard]] LeaderRecord look(TimePoint deadline);
    /// Lets a standby take over at once. The daemon must have stopped serving.
    void resign(std::int64_t term, TimePoint deadline);

    /// Holds until somebody else claims the lead.
    [[nodiscard]] EtcdCondition still_in(std::int64_t term) const;
    [[nodiscard]] EtcdClient& client() { return client_; }

private:
    [[nodiscard]] Election::Answer write(EtcdTransaction transaction, TimePoint deadline);
    [[nodiscard]] LeaderRecord record_in(const EtcdReply& reply) const;

    EtcdClient client_;
    LeaderRecord own_;
    std::string holder_key_;
    std::string renewal_key_;
    EtcdRange both_;
};

}  // namespace dlaunch
