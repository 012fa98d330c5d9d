#pragma once

#include <map>
#include <optional>
#include <set>

#include "rendezvousd/diagnosis/clock_offsets.hpp"
#include "rendezvousd/diagnosis/collective_watch.hpp"
#include "rendezvousd/diagnosis/job_symptoms.hpp"
#include "rendezvousd/job/attempt.hpp"

namespace dlaunch {

/// One collection of RankStatus from every member.
struct Inquiry {
    /// The trouble that it looks into. If there is none, it answers the query of that number on that link.
    std::optional<JobSymptoms::Trouble> trouble;
    LinkId asker = 0;
    int query = 0;
    std::map<MemberId, RankStatus> answers;
    /// When each was made, by the daemon's clock.
    std::map<MemberId, TimePoint> made;
    std::set<MemberId> awaited;
    TimePoint opened;
    TimePoint deadline;
    /// The member that answers for all ranks, if their collectives are known only to NCCL's RAS.
    std::optional<MemberId> ras_asker;

    /// Adds every rank of the round to `status` in order, also those of members that have not answered. The ages in
    /// their traces then count back from `now`.
    void add_ranks_to(RankStatus& status, const Membership& members, TimePoint now) const;
};

/// Asks a job's members what their ranks are doing: for a query, or because their symptoms suggest a stall or a hang,
/// or to follow their collectives.
class Inquiries {
public:
    /// Forgets what was seen of the attempt before.
    void attempt_began();
    /// Returns whether the symptoms are of the attempt that is running.
    [[nodiscard]] bool note_symptoms(MemberId id, const Symptoms& symptoms, const Membership& members,
                                     const Attempt& attempt, TimePoint now);
    void note_heartbeat(const std::string& host, const Heartbeat& heartbeat, TimePoint now);
    void ranks_ended(MemberId id) { symptoms_.ranks_ended(id); }

    /// Opens an inquiry if the symptoms call for one, and returns whether it did.
    bool look_for_trouble(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now);
    /// Opens an inquiry into the ranks that others have waited for in vain, unless one is open.
    void look_for_late_ranks(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now);
    /// Opens an inquiry into the collectives, if one is due.
    void follow_collectives(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now);
    /// Opens an inquiry and returns true, or else tells the asker that too many are open.
    bool ask(LinkId asker, const Query& query, const Membership& members, const Attempt& attempt, Outbox& outbox,
             TimePoint now);
    /// Returns whether that answer was awaited.
    [[nodiscard]] bool note_answer(MemberId id, const RankStatus& status, const Membership& members, TimePoint now);

    /// Waits for no more answers.
    void close_all(TimePoint now);
    /// Removes an inquiry that has all of its answers, or has waited long enough.
    [[nodiscard]] std::optional<Inquiry> take_concluded(TimePoint now);
    /// If the trouble that was looked into is still there, announces a stall, or tells the attempt of a hang or of late
    /// ranks. Returns whether the attempt must end.
    [[nodiscard]] bool explain(const Inquiry& concluded, const Membership& members, Attempt& attempt, Outbox& outbox,
                               TimePoint now);

    /// For an attempt whose last rank has ended: tells it who held the others up, if only their last traces can say,
    /// or announces that a stall has passed.
    void attempt_ended(const Membership& members, Attempt& attempt, Outbox& outbox, TimePoint now);

    [[nodiscard]] const CollectiveWatch& collectives() const { return collectives_; }
    [[nodiscard]] bool any_open() const { return !open_.empty(); }
    [[nodiscard]] TimePoint next_deadline(const Attempt& attempt) const;

private:
    void open(Inquiry inquiry, Inquire question, const Membership& members, const Attempt& attempt, Outbox& outbox,
              TimePoint now);
    /// Tells the attempt who held up the ranks that have timed out.
    void explain_victims(RankStatus status, Attempt& attempt) const;

    JobSymptoms symptoms_;
    CollectiveWatch collectives_;
    ClockOffsets clocks_;
    std::map<int, Inquiry> open_;
    int last_id_ = 0;
    /// Counts through the members, to the one that is to ask RAS.
    std::size_t ras_turn_ = 0;
};

}  // namespace dlaunch
