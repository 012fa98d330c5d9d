#pragma once

// What a standing daemon saves. Field order is the format on disk, which every later release must read: add at
// the end only.

#include "common/protocol/job_messages.hpp"
#include "common/protocol/progress.hpp"
#include "common/protocol/store_messages.hpp"

namespace dlaunch {

struct QueueRecord {
    std::vector<std::string> items;
};

struct CachedReplyRecord {
    /// Grows with each.
    std::int64_t serial = 0;
    StoreReply reply;
};

struct SeatRecord {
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
    Join terms;
    /// The round's in order, and then the spares.
    std::vector<SeatRecord> seats;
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
    bool doomed = false;
    std::optional<Verdict> verdict;
};

struct HostedJobRecord {
    std::string id;
    /// By the wall clock. The second is 0 until it has ended.
    std::int64_t started_ms = 0;
    std::int64_t ended_ms = 0;
    JobRecord job;
};

using Record = std::variant<QueueRecord, CachedReplyRecord, HostedJobRecord>;

[[nodiscard]] std::string encode_record(const Record& record);
[[nodiscard]] std::optional<Record> decode_any_record(std::string_view bytes);

template <class Kind>
[[nodiscard]] std::optional<Kind> decode_record(std::string_view bytes) {
    auto record = decode_any_record(bytes);
    if (!record || !std::holds_alternative<Kind>(*record)) return std::nullopt;
    return std::get<Kind>(std::move(*record));
}

}  // namespace dlaunch
