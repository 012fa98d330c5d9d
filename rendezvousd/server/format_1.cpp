#include "rendezvousd/server/format_1.hpp"

#include <variant>

#include "common/text.hpp"
#include "rendezvousd/job/record_codec.hpp"
#include "rendezvousd/server/job_entries.hpp"
#include "rendezvousd/store/records.hpp"

namespace dlaunch {
namespace format_1 {
namespace {

// The records of that format. They never change.

struct MemberRecord {
    /// Empty for a member of the round that has gone since.
    std::optional<Join> join;
    std::string peer_address;
    std::string local_address;
    std::string host;
    int ranks = 1;
    /// Empty for a spare.
    std::optional<Placement> placement;
    std::optional<Verdict> leaving;
};

struct FormerRecord {
    std::string agent;
    int life = 0;
    Verdict why;
};

struct JobRecord {
    /// The Join that the job's settings came from.
    Join first_join;
    /// The round's in order, and then the spares.
    std::vector<MemberRecord> members;
    std::vector<FormerRecord> former;
    bool resilient = false;
    int attempt = -1;
    int restarts = 0;
    Round round;
    bool ranks_run = false;
    std::optional<Stop> stop;
    std::optional<Verdict> cause;
    bool told_to_stop = false;
    std::string change;
    bool change_may_harm = false;
    bool stopped_for_change = false;
    bool is_last_attempt = false;
    std::optional<Verdict> verdict;
};

struct HostedJobRecord {
    std::string id;
    std::int64_t started_ms = 0;
    std::int64_t ended_ms = 0;
    JobRecord job;
};

using AnyRecord = std::variant<QueueRecord, CachedReplyRecord, HostedJobRecord>;

dlaunch::MemberRecord convert_member(const MemberRecord& old, int position) {
    dlaunch::MemberRecord member{.agent = {.host = old.host, .ranks = old.ranks},
                                 .presence = Presence::gone,
                                 .reason_to_leave = old.leaving.value_or(Verdict{}),
                                 .spare = !old.placement,
                                 .position = position,
                                 .placement = old.placement};
    if (old.join) {
        member.agent = to_record(member_of(*old.join));
        member.agent.local_address = old.local_address;
        member.agent.peer_address = old.peer_address;
        member.presence = old.leaving ? Presence::leaving : Presence::present;
    }
    return member;
}

AttemptRecord convert_attempt(const JobRecord& old) {
    AttemptRecord attempt{.cause = old.cause, .told_to_stop = old.told_to_stop, .is_last = old.is_last_attempt};
    if (old.stop) {
        attempt.stop_signal = old.stop->signal;
        attempt.stop_from_scheduler = old.stop->from_scheduler;
    }
    if (old.change_may_harm) attempt.change_effect = ChangeEffect::may_have_failed;
    if (old.stopped_for_change) attempt.change_effect = ChangeEffect::stopped;
    return attempt;
}

JobChanges convert_job(const JobRecord& old) {
    JobChanges job{{.settings = to_record(settings_of(old.first_join)),
                    .settings_source = member_of(old.first_join).name(),
                    .resilient = old.resilient,
                    .members = static_cast<int>(old.members.size()),
                    .last_attempt = old.attempt,
                    .restarts = old.restarts,
                    .round = old.round,
                    .attempt = old.ranks_run ? std::optional{convert_attempt(old)} : std::nullopt,
                    .change = old.change,
                    .verdict = old.verdict}};
    for (int number = 0; const MemberRecord& member : old.members) {
        job.members[number] = convert_member(member, number);
        ++number;
    }
    for (const FormerRecord& former : old.former) {
        if (old.verdict) {
            job.header.agents.push_back(former.agent);
        } else {
            job.former[former.agent] = dlaunch::FormerRecord{former.life, former.why};
        }
    }
    return job;
}

}  // namespace
}  // namespace format_1

std::vector<JournalEntry> convert_job_of_format_1(const JournalEntry& entry) {
    const auto old = decode_record<format_1::AnyRecord, format_1::HostedJobRecord>(entry.bytes.value_or(""));
    const auto serial = parse_integer(entry.name);
    if (!old || !serial) reject_entry(entry);
    return entries_to_save({*serial, entry.user, old->id, old->started_ms, old->ended_ms},
                           format_1::convert_job(old->job));
}

}  // namespace dlaunch
