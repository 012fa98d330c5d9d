#pragma once

#include <map>
#include <optional>
#include <set>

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
    std::set<MemberId> awaited;
    TimePoint deadline;

    /// Adds every rank of the round to `status` in order, also those of members that have not answered.
    void add_ranks_to(RankStatus& status, const Membership& members) const;
};

/// Asks a job's members what their ranks are doing: for a query, or because their symptoms suggest a stall or a hang.
class Inquiries {
public:
    /// Forgets the symptoms of the attempt before.
    void attempt_began() { symptoms_ = {}; }
    /// Returns whether the symptoms are of the attempt that is running.
    [[nodiscard]] bool note_symptoms(MemberId id, const Symptoms& symptoms, const Membership& members,
                                     const Attempt& attempt);
    void ranks_ended(MemberId id) { symptoms_.ranks_ended(id); }

    /// Opens an inquiry if the symptoms call for one, and returns whether it did.
    bool look_for_trouble(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now);
    /// Opens an inquiry into the ranks that others have waited for in vain, unless one is open.
    void look_for_late_ranks(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now);
    /// Opens an inquiry and returns true, or else tells the asker that too many are open.
    bool ask(LinkId asker, const Query& query, const Membership& members, const Attempt& attempt, Outbox& outbox,
             TimePoint now);
    /// Returns whether that answer was awaited.
    [[nodiscard]] bool note_answer(MemberId id, const RankStatus& status, const Membership& members);

    /// Removes an inquiry that has all of its answers, or has waited long enough.
    [[nodiscard]] std::optional<Inquiry> take_concluded(TimePoint now);
    /// If the trouble that was looked into is still there, announces a stall, or tells the attempt of a hang or of late
    /// ranks. Returns whether the attempt must end.
    [[nodiscard]] bool explain(const Inquiry& concluded, const Membership& members, Attempt& attempt, Outbox& outbox,
                               TimePoint now);

    [[nodiscard]] bool any_open() const { return !open_.empty(); }
    [[nodiscard]] TimePoint next_deadline() const;

private:
    void open(Inquiry inquiry, Depth depth, const Membership& members, const Attempt& attempt, Outbox& outbox,
              TimePoint now);

    JobSymptoms symptoms_;
    std::map<int, Inquiry> open_;
    int last_id_ = 0;
};

}  // namespace dlaunch
