#pragma once

// What a standing daemon saves of a job. Field order is the format on disk, which every later release must read: add
// at the end only.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rendezvousd/diagnosis/history_recorder.hpp"
#include "rendezvousd/diagnosis/node_failures.hpp"
#include "rendezvousd/job/job_settings.hpp"
#include "rendezvousd/job/member.hpp"

namespace dlaunch {

/// JobSettings on disk.
struct SettingsRecord {
    int members = 1;
    bool of_tasks = false;
    int max_restarts = 0;
    bool hosted_store = true;
    Duration heartbeat_timeout{};
    Duration join_timeout{};
    Duration stall_warning{};
    Duration hang_timeout{};
    Recovery recovery;
    std::string program;
    std::string store_key_id;
};

/// A Member on disk.
struct AgentRecord {
    std::string agent;
    int life = 0;
    std::string host;
    int pid = 0;
    std::optional<int> node_rank;
    std::optional<Task> task;
    int ranks = 1;
    std::string role;
    std::string program;
    Duration heartbeat_timeout{};
    std::vector<std::string> addresses;
    bool addresses_fixed = false;
    bool master_named = false;
    std::vector<std::string> library_addresses;
    NodeReport report;
    std::string local_address;
    std::string peer_address;
};

/// Whether a member is still with its job. The numbers are on disk.
enum class Presence : int {
    present = 0,
    /// It goes once its ranks have ended.
    leaving = 1,
    /// It has gone, and holds its place in the round until the next one forms.
    gone = 2,
};

/// Whether a member may be given ranks. The numbers are on disk.
enum class Eligibility : int {
    eligible = 0,
    /// It is evicted, unless the job would be too small without it.
    last_resort = 1,
    /// It is evicted for good.
    barred = 2,
};

/// One member and its place in the job. Nothing in it changes when another member comes or goes.
struct MemberRecord {
    AgentRecord agent;
    Presence presence = Presence::present;
    /// What a member that is leaving goes with.
    Verdict reason_to_leave;
    bool spare = false;
    /// Sorts the members of the round, and the spares among themselves.
    int position = 0;
    /// Only in a round that began under format 1. Other placements are worked out again from the members' order.
    std::optional<Placement> placement;
    Eligibility eligibility = Eligibility::eligible;
};

/// An agent that has gone from the job, and why.
struct FormerRecord {
    int life = 0;
    Verdict why;
};

/// What a change of members has done to the ranks of an attempt. The numbers are on disk.
enum class ChangeEffect : int {
    none = 0,
    /// Ranks may have failed because of it.
    may_have_failed = 1,
    /// The ranks were stopped for it, so their failures mean nothing.
    stopped = 2,
};

/// An attempt whose ranks have been started.
struct AttemptRecord {
    /// The latest signal that the ranks were to be stopped with.
    std::optional<int> stop_signal;
    bool stop_from_scheduler = false;
    std::optional<Verdict> cause;
    bool told_to_stop = false;
    ChangeEffect change_effect = ChangeEffect::none;
    bool is_last = false;
    TimelineRecord timeline;
};

/// A job's header, which every save writes. Until the job ends, it does not grow with the number of members.
struct JobRecord {
    SettingsRecord settings;
    /// The name of the member whose settings those are.
    std::string settings_source;
    bool resilient = false;
    /// How many MemberRecords go with it.
    int members = 0;
    int last_attempt = -1;
    int restarts = 0;
    Round round;
    /// Empty unless ranks run.
    std::optional<AttemptRecord> attempt;
    /// Why the next round has other members.
    std::string change;
    std::optional<Verdict> verdict;
    /// The ids of all agents of a job that has ended. They take the place of its other records.
    std::vector<std::string> agents;
    /// As in the Joins of its agents.
    std::string launch;
    /// The verdict only says that the daemon never learnt how the job ended.
    bool outcome_unknown = false;
    /// Empty for a job that began under a release which kept none.
    std::optional<HistoryRecord> history;
    NodeFailuresRecord node_failures;
};

/// A job's header with what the daemon knows of the job.
struct HostedJobRecord {
    std::string id;
    /// By the wall clock. The second is 0 until it has ended.
    std::int64_t started_ms = 0;
    std::int64_t ended_ms = 0;
    JobRecord job;
    /// By the wall clock, or 0: when the latest round formed that got its ranks.
    std::int64_t round_formed_ms = 0;
};

/// All records of one job.
struct SavedJob {
    JobRecord header;
    /// By a number that a member keeps through restarts of the daemon.
    std::map<int, MemberRecord> members;
    /// By agent id.
    std::map<std::string, FormerRecord> former;

    /// Whether a Job can go on from this.
    [[nodiscard]] bool is_whole() const;
};

/// The records of one job that have changed, to be saved together. Those that are empty are to be erased.
struct JobChanges {
    JobRecord header;
    std::map<int, std::optional<MemberRecord>> members;
    std::map<std::string, std::optional<FormerRecord>> former;
};

[[nodiscard]] SettingsRecord to_record(const JobSettings& settings);
[[nodiscard]] JobSettings from_record(const SettingsRecord& record);
[[nodiscard]] AgentRecord to_record(const Member& member);
[[nodiscard]] Member from_record(const AgentRecord& record);

[[nodiscard]] std::string encode_record(HostedJobRecord record);
[[nodiscard]] std::string encode_record(MemberRecord record);
[[nodiscard]] std::string encode_record(FormerRecord record);
[[nodiscard]] std::optional<HostedJobRecord> decode_job_record(std::string_view bytes);
[[nodiscard]] std::optional<MemberRecord> decode_member_record(std::string_view bytes);
[[nodiscard]] std::optional<FormerRecord> decode_former_record(std::string_view bytes);

}  // namespace dlaunch
