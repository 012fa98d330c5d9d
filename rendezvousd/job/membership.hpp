#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "rendezvousd/job/liveness.hpp"
#include "rendezvousd/job/records.hpp"
#include "rendezvousd/job/roster.hpp"

namespace dlaunch {

/// Who belongs to a job: the members of its latest round, its spares, and the agents that have gone.
/// It notes which of them have changed, so that a save writes only those.
class Membership {
public:
    explicit Membership(std::vector<std::string> expected_hosts = {}) : roster_{std::move(expected_hosts)} {}
    /// For a restored job. Leases count from `now`.
    Membership(const SavedJob& saved, TimePoint now);

    /// Takes a newcomer in as a spare, and starts its lease.
    MemberId add(Member member, const JobSettings& requested, TimePoint now);
    void set_life(MemberId id, int life);
    /// Notes what a member's agent was told to stop with. Its own ranks get that signal, and the others TERM.
    void set_stop_request(MemberId id, const StopRequest& request) { slots_.at(id).stop_request = request; }
    void begin_leaving(MemberId id, const Verdict& reason);
    /// A member of the round that is evicted stays in it until the next one forms, and then counts as a spare.
    void set_eligibility(MemberId id, Eligibility eligibility);
    /// A member of the round stays in it, as gone, until the next one forms.
    void remove(MemberId id, const Verdict& why);
    /// Makes `next_round` the round and numbers its ranks. The first round settles the job's settings.
    void form_round();

    [[nodiscard]] const Roster& roster() const { return roster_; }
    [[nodiscard]] Liveness& liveness() { return liveness_; }
    [[nodiscard]] const Liveness& liveness() const { return liveness_; }
    [[nodiscard]] const JobSettings& settings() const { return roster_.settings(); }
    /// Whether the job can outlive a node: it is elastic, or has had a spare.
    [[nodiscard]] bool resilient() const { return resilient_; }
    /// How many of the agents that are here could be given ranks; 0 if they are too few.
    [[nodiscard]] int usable() const { return settings().size().usable(eligible()); }
    /// How many of the agents that are here have not been evicted.
    [[nodiscard]] int eligible() const { return roster_.size() - static_cast<int>(evicted_.size()); }
    /// Whether the job need not end if this member goes. An elastic one can wait for others.
    [[nodiscard]] bool can_do_without(MemberId id) const;
    /// Whether a round could form now without this member, and without those that are evicted or leaving.
    [[nodiscard]] bool has_replacement_for(MemberId id) const;

    /// The members of the latest round in the order of their ranks, with those that have gone since.
    [[nodiscard]] const std::vector<MemberId>& round() const { return round_; }
    [[nodiscard]] std::vector<const Member*> round_members() const;
    /// The members that a round would have now; none if there are too few.
    [[nodiscard]] std::vector<MemberId> next_round() const;
    [[nodiscard]] std::vector<MemberId> spares() const;
    /// The spares that have not been evicted.
    [[nodiscard]] std::vector<MemberId> eligible_spares() const;
    /// The round's members and the spares, by id.
    [[nodiscard]] std::vector<MemberId> everybody() const;
    [[nodiscard]] std::vector<std::string> hosts_of(const std::vector<MemberId>& ids) const;

    [[nodiscard]] const Member& at(MemberId id) const { return roster_.contains(id) ? roster_.at(id) : gone_.at(id); }
    [[nodiscard]] Presence presence(MemberId id) const { return slots_.at(id).presence; }
    [[nodiscard]] bool is_spare(MemberId id) const { return !slots_.at(id).placement; }
    [[nodiscard]] bool is_evicted(MemberId id) const { return evicted_.contains(id); }
    [[nodiscard]] Eligibility eligibility(MemberId id) const {
        return is_evicted(id) ? evicted_.at(id) : Eligibility::eligible;
    }
    [[nodiscard]] bool is_first(MemberId id) const { return !round_.empty() && id == round_.front(); }
    /// Only of a member of the round.
    [[nodiscard]] Placement placement(MemberId id) const { return slots_.at(id).placement.value_or(Placement{}); }
    [[nodiscard]] const Verdict& reason_to_leave(MemberId id) const { return slots_.at(id).reason_to_leave; }
    [[nodiscard]] const std::optional<StopRequest>& stop_request(MemberId id) const {
        return slots_.at(id).stop_request;
    }

    /// Null unless that agent has gone from a job that had begun.
    [[nodiscard]] const FormerRecord* former(const std::string& agent) const;
    [[nodiscard]] bool knows(const std::string& agent) const { return roster_.find(agent) || former_.contains(agent); }

    /// Fills in its part of a job's header, which must have its verdict already if there is one.
    void describe_in(JobRecord& header) const;
    [[nodiscard]] bool has_changes() const { return !changed_members_.empty() || !changed_former_.empty(); }
    /// Adds the records that have changed since the last call. If the header has a verdict, it erases them all.
    void take_changes(JobChanges& changes);

private:
    /// A member's standing in the job.
    struct Slot {
        /// The number of its MemberRecord.
        int record = 0;
        /// As in that record. Gaps are left, so that it stays the same when others go.
        int position = 0;
        /// Empty for a spare.
        std::optional<Placement> placement;
        Presence presence = Presence::present;
        Verdict reason_to_leave;
        std::optional<StopRequest> stop_request;
    };

    void restore(int number, const MemberRecord& record, TimePoint now);
    void place_round();
    void mark_changed(MemberId id) { changed_members_[slots_.at(id).record] = id; }
    [[nodiscard]] MemberRecord record_of(MemberId id) const;

    Roster roster_;
    Liveness liveness_;
    std::map<MemberId, Slot> slots_;
    std::vector<MemberId> round_;
    /// Members of the round that are no longer in the roster.
    std::map<MemberId, Member> gone_;
    /// Those of the roster that are not eligible.
    std::map<MemberId, Eligibility> evicted_;
    std::unordered_map<std::string, FormerRecord> former_;
    bool resilient_ = false;
    MemberId next_id_ = 0;

    int next_record_ = 0;
    /// Whether the records of this round hold its placements, as those converted from format 1 do.
    bool records_hold_placements_ = false;
    /// Each changed record's number, with its member.
    std::map<int, MemberId> changed_members_;
    std::set<std::string> changed_former_;
};

}  // namespace dlaunch
