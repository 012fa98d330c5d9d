#include "rendezvousd/failover/leader_keys.hpp"

#include <algorithm>

#include "common/text.hpp"

namespace dlaunch {

LeaderKeys::LeaderKeys(const EtcdSettings& settings, LeaderRecord own)
    : client_{settings.access()},
      own_{std::move(own)},
      holder_key_{settings.prefix + "leader/holder"},
      renewal_key_{settings.prefix + "leader/renewal"},
      both_{holder_key_, renewal_key_ + '\0'} {}

EtcdCondition LeaderKeys::still_in(std::int64_t term) const {
    return {holder_key_, EtcdCondition::Of::last_change, term};
}

LeaderRecord LeaderKeys::record_in(const EtcdReply& reply) const {
    LeaderRecord record;
    for (const EtcdEntry& entry : reply.entries) {
        if (entry.key == renewal_key_) record.renewal = entry.mod_revision;
        if (entry.key != holder_key_) continue;
        std::vector<std::string> fields = words(entry.value);
        fields.resize(3);
        record.term = entry.mod_revision;
        record.holder = fields[0];
        record.lease =
            std::clamp(Duration{parse_integer(fields[1]).value_or(own_.lease.count())}, Duration{}, longest_duration);
        record.address = printable(fields[2]);
    }
    return record;
}

LeaderRecord LeaderKeys::look(TimePoint deadline) { return record_in(client_.range(both_, deadline)); }

Election::Answer LeaderKeys::write(EtcdTransaction transaction, TimePoint deadline) {
    transaction.then.emplace_back(both_);
    transaction.otherwise.emplace_back(both_);
    const EtcdReply reply = client_.transact(transaction, deadline);
    return {.succeeded = reply.succeeded, .record = record_in(reply)};
}

Election::Answer LeaderKeys::carry_out(const Election::Request& request, TimePoint deadline) {
    using Kind = Election::Request::Kind;
    if (request.kind == Kind::look) return {.record = look(deadline)};

    EtcdTransaction transaction{{still_in(request.expected.term)}, {EtcdPut{renewal_key_}}};
    if (request.kind == Kind::claim) {
        transaction.conditions.push_back({renewal_key_, EtcdCondition::Of::last_change, request.expected.renewal});
        const std::string claim = fmt::format("{} {} {}", own_.holder, own_.lease.count(), own_.address);
        transaction.then.emplace_back(EtcdPut{holder_key_, own_.holder.empty() ? "" : claim});
    }
    try {
        return write(std::move(transaction), deadline);
    } catch (const EtcdError& error) {
        if (error.kind != EtcdError::Kind::no_space) throw;
    }
    // A full etcd 3.4 takes no transaction at all. Deleting needs no condition, since it only makes a successor wait.
    if (request.kind == Kind::renew) client_.erase({renewal_key_}, deadline);
    const LeaderRecord record = look(deadline);
    return {request.kind == Kind::renew && record.term == request.expected.term, true, record};
}

void LeaderKeys::resign(std::int64_t term, TimePoint deadline) {
    static_cast<void>(write({{still_in(term)}, {EtcdPut{holder_key_}}}, deadline));
}

}  // namespace dlaunch
