#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "common/time.hpp"

namespace dlaunch {

/// What etcd's two keys say of the lead. A revision is 0 if its key is missing.
struct LeaderRecord {
    /// The revision at which the lead was last claimed or given up.
    std::int64_t term = 0;
    /// The revision of the latest renewal.
    std::int64_t renewal = 0;
    /// The id of the process that claimed it. Empty once that has given it up.
    std::string holder;
    /// The holder's, which may differ from this daemon's.
    Duration lease{};
    /// The holder's host and port, for people.
    std::string address;

    bool operator==(const LeaderRecord&) const = default;
};

/// Decides when a daemon claims the lead, and for how long it may serve. etcd orders the claims.
///
/// A leader serves for one lease from when it sent its latest renewal that succeeded. A standby claims the lead once it
/// has seen one renewal stand for longer than that, and only if it still stands. Each measures on its own clock.
///
/// etcd's own leases are not used. Its election of a leader prolongs them, and a member that was frozen can revoke one
/// early, so the end of one would neither come in time nor prove that its holder has stopped.
class Election {
public:
    struct Request {
        enum class Kind {
            /// Read the record.
            look,
            /// Write both keys, if neither has changed since `expected`.
            claim,
            /// Write the renewal, if the term is still that of `expected`. A full etcd takes no write, so then delete
            /// the renewal and read the record.
            renew,
        };
        Kind kind = Kind::look;
        LeaderRecord expected;
    };
    struct Answer {
        bool succeeded = false;
        /// etcd refused the write for lack of space.
        bool full = false;
        /// As it was after the request.
        LeaderRecord record;
    };

    /// `id` must be that of no other process, not even an earlier one on this host.
    Election(std::string id, Duration lease) : id_{std::move(id)}, lease_{lease} {}

    /// One request is under way at a time. It need not be answered.
    [[nodiscard]] Request ask(TimePoint now);
    void answered(const Answer& answer, TimePoint now);
    [[nodiscard]] TimePoint next_request() const;
    /// Counts a renewal that was made beside these requests. It was sent in the present term.
    void renewed_aside(TimePoint sent) { held_until_ = std::max(held_until_, sent + lease_); }

    /// The term in which this daemon may serve now, or 0. A term that has ended never comes back.
    [[nodiscard]] std::int64_t term(TimePoint now) const;
    /// When `term` changes, unless an answer comes first.
    [[nodiscard]] TimePoint next_change(TimePoint now) const;

    /// The lead, if it is another's.
    [[nodiscard]] std::optional<LeaderRecord> other_leader() const;
    /// etcd has no room for a claim, so nobody can take over.
    [[nodiscard]] bool is_full() const { return full_; }

private:
    void observe(const LeaderRecord& record, TimePoint now);
    [[nodiscard]] bool holds(TimePoint now) const { return term_ != 0 && now < held_until_; }

    std::string id_;
    Duration lease_;
    Request::Kind asked_ = Request::Kind::look;
    TimePoint asked_at_;

    std::optional<LeaderRecord> seen_;
    /// How long the holder of `seen_` may go on serving after a renewal.
    Duration patience_{};
    TimePoint claim_at_ = never;
    bool full_ = false;

    std::int64_t term_ = 0;
    TimePoint serves_from_;
    TimePoint held_until_;
    /// How long to wait after a claim, for a leader whose renewals could not be seen.
    Duration owed_wait_{};
};

}  // namespace dlaunch
