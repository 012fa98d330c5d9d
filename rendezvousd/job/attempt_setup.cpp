#include "rendezvousd/job/attempt_setup.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "rendezvousd/job/placement.hpp"

namespace dlaunch {

void AttemptSetup::begin(const Membership& members, Outbox& outbox) {
    ++attempt_;
    step_ = Step::opening;
    const std::vector<const Member*> round = members.round_members();
    libraries_ = LibraryCheck{round};
    search_ = MasterSearch{round};
    const MemberId first = members.round().front();
    outbox.order(first, OpenStore{attempt_, search_.loopback_only(), members.placement(first).world_size});
}

AttemptSetup::Outcome AttemptSetup::receive(MemberId id, const JobMessage& answer, const Membership& members,
                                            Outbox& outbox, TimePoint now) {
    if (const auto* opened = std::get_if<StoreOpened>(&answer)) {
        if (step_ != Step::opening || opened->attempt != attempt_ || !members.is_first(id)) return Outcome::pending;
        store_ = *opened;
        if (search_.loopback_only()) return use_address(store_.loopback, members, outbox);
        probe(members, outbox);
    } else if (const auto* probed = std::get_if<Probed>(&answer)) {
        const bool is_current = probed->attempt == attempt_ && probed->stage == search_.stage();
        if (step_ != Step::probing || !is_current || awaited_.erase(id) == 0) return Outcome::pending;
        search_.record(members.at(id), probed->errors);
        libraries_.record(probed->stranded_libraries);
        if (awaited_.empty()) return conclude_probing(members, outbox, now);
    } else if (const auto* freed = std::get_if<PortFreed>(&answer)) {
        if (step_ != Step::freeing || freed->attempt != attempt_ || !members.is_first(id)) return Outcome::pending;
        step_ = Step::done;
        return Outcome::ready;
    }
    return Outcome::pending;
}

void AttemptSetup::probe(const Membership& members, Outbox& outbox) {
    step_ = Step::probing;
    awaited_ = {members.round().begin(), members.round().end()};
    Probe order{attempt_, search_.stage(), search_.addresses_to_try(), store_.port, store_.token};
    if (order.stage == 0) order.library_addresses = libraries_.addresses_to_try();
    for (const MemberId id : members.round()) outbox.order(id, order);
}

AttemptSetup::Outcome AttemptSetup::conclude_probing(const Membership& members, Outbox& outbox, TimePoint now) {
    if (auto address = search_.reached_by_all()) return use_address(std::move(*address), members, outbox);
    if (search_.next_stage()) {
        probe(members, outbox);
        return Outcome::pending;
    }
    step_ = Step::done;
    // The first node may have been cut off just now. Its lease will show that soon, and another can take its place.
    retry_deadline_ = std::min(retry_deadline_, now + 2 * members.settings().heartbeat_timeout);
    return members.resilient() && attempt_ > 0 && now < retry_deadline_ ? Outcome::try_again : Outcome::failed;
}

AttemptSetup::Outcome AttemptSetup::use_address(std::string address, const Membership& members, Outbox& outbox) {
    master_address_ = std::move(address);
    retry_deadline_ = never;
    if (members.settings().hosted_store) {
        step_ = Step::done;
        return Outcome::ready;
    }
    step_ = Step::freeing;
    outbox.order(members.round().front(), FreePort{attempt_});
    return Outcome::pending;
}

Round AttemptSetup::round(const Membership& members, int restarts, bool fenced) const {
    std::vector<Placement> placements;
    placements.reserve(members.round().size());
    for (const MemberId id : members.round()) placements.push_back(members.placement(id));
    return {.attempt = attempt_,
            .restarts = restarts,
            .max_restarts = members.settings().max_restarts,
            .placement = placements.front(),
            .master_address = master_address_,
            .master_port = store_.port,
            .hosted_store = members.settings().hosted_store,
            .fenced = fenced,
            .stranded_libraries = libraries_.stranded(),
            .ranks_per_node = describe_node_sizes(placements),
            .master_seen_at = search_.seen_at(),
            .resilient = members.resilient(),
            .store_token = members.settings().store_key_id.empty() ? "" : store_.token,
            .world_id = truncated(store_.world_id, 64),
            .rank_runs = list_rank_runs(placements)};
}

Verdict AttemptSetup::failure() const { return {exit_code::cannot_run, search_.explain_failure(store_.port)}; }

}  // namespace dlaunch
