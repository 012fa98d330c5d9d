#include "rendezvousd/failover/election.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Kind = Election::Request::Kind;

namespace {

constexpr TimePoint start = TimePoint{} + 1h;

/// Has the election ask at that time, and get an answer at once.
Kind exchange(Election& election, TimePoint now, const Election::Answer& answer) {
    const Kind kind = election.ask(now).kind;
    election.answered(answer, now);
    return kind;
}

LeaderRecord held_by(const char* id, std::int64_t term, std::int64_t renewal) { return {term, renewal, id, 10s}; }

}  // namespace

TEST_CASE("a lead that is free, given up or the daemon's own is claimed at once") {
    Election election{"me", 5s};
    const LeaderRecord record = GENERATE(LeaderRecord{}, held_by("", 4, 3), held_by("me", 4, 6));
    CHECK(exchange(election, start, {.record = record}) == Kind::look);
    CHECK(exchange(election, start, {.succeeded = true, .record = held_by("me", 7, 7)}) == Kind::claim);
    CHECK(election.term(start) == 7);
}

TEST_CASE("a standby claims once a renewal has stood for longer than its holder's lease") {
    Election election{"me", 5s};
    exchange(election, start, {.record = held_by("other", 4, 5)});
    CHECK(exchange(election, start + 9s, {.record = held_by("other", 4, 6)}) == Kind::look);
    CHECK(exchange(election, start + 19s, {.record = held_by("other", 4, 6)}) == Kind::look);
    const Election::Request request = election.ask(start + 20s);
    CHECK(request.kind == Kind::claim);
    CHECK(request.expected == held_by("other", 4, 6));
}

TEST_CASE("a lease counts from when its renewal was sent, and a late answer does not revive it") {
    Election election{"me", 5s};
    exchange(election, start, {});
    exchange(election, start, {.succeeded = true, .record = held_by("me", 2, 2)});
    CHECK(election.ask(start + 1s).kind == Kind::renew);
    election.answered({.succeeded = true, .record = held_by("me", 2, 3)}, start + 4s);
    CHECK(election.next_change(start + 4s) == start + 6s);

    CHECK(election.ask(start + 5s).kind == Kind::renew);
    CHECK(election.term(start + 6s) == 0);
    election.answered({.succeeded = true, .record = held_by("me", 2, 4)}, start + 7s);
    CHECK(election.term(start + 7s) == 0);
}

TEST_CASE("a renewal that was made aside counts, also past the answer to an older one") {
    Election election{"me", 5s};
    exchange(election, start, {});
    exchange(election, start, {.succeeded = true, .record = held_by("me", 2, 2)});
    CHECK(election.ask(start + 1s).kind == Kind::renew);
    election.renewed_aside(start + 8s);
    election.answered({.succeeded = true, .record = held_by("me", 2, 3)}, start + 9s);
    CHECK(election.next_change(start + 9s) == start + 13s);
}

TEST_CASE("after a leader whose renewals could not be seen, the wait follows the claim") {
    Election election{"me", 20s};
    exchange(election, start, {.record = held_by("other", 4, 0)});
    CHECK(election.is_full());
    CHECK(election.ask(start + 11s).kind == Kind::claim);  // It succeeds, and its answer is lost.
    exchange(election, start + 12s, {.record = held_by("me", 9, 9)});
    exchange(election, start + 12s, {.succeeded = true, .record = held_by("me", 10, 10)});
    CHECK(election.term(start + 22s) == 0);
    CHECK(election.term(start + 23s) == 10);
}

TEST_CASE("keys that somebody has deleted do not free the lead at once") {
    Election election{"me", 5s};
    exchange(election, start, {.record = held_by("other", 4, 5)});
    exchange(election, start + 1s, {});
    CHECK(election.ask(start + 11s).kind == Kind::look);
    CHECK(election.ask(start + 12s).kind == Kind::claim);
}

TEST_CASE("no wait follows the claim once etcd has had room again, and renewals were seen") {
    Election election{"me", 5s};
    exchange(election, start, {.record = held_by("other", 4, 0)});
    CHECK(exchange(election, start + 11s, {.full = true, .record = held_by("other", 4, 0)}) == Kind::claim);
    exchange(election, start + 12s, {.record = held_by("other", 4, 8)});
    CHECK(exchange(election, start + 23s, {.succeeded = true, .record = held_by("me", 9, 9)}) == Kind::claim);
    CHECK(election.term(start + 23s) == 9);
}
