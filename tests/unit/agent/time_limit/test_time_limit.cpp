#include "agent/time_limit/time_limit.hpp"
#include "common/protocol/verdicts.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

using Step = TimeLimit::Step;
constexpr TimePoint start{1000h};

TimeLimit limit_of(Duration left, TimeLimitPolicy policy = {.warn_before = 5min, .requeues = 3}, int peers = 1) {
    TimeLimit limit{policy, peers, start};
    limit.heard({.time_left = left}, start);
    return limit;
}

Verdict death_by(int signal) { return rank_failure_verdict({.signal = signal}, "a", 0); }

}  // namespace

TEST_CASE("the ranks are warned once, by the latest limit that the scheduler has told") {
    TimeLimit limit = limit_of(1h);
    CHECK(limit.warning_time() == start + 55min);
    limit.heard({.time_left = 2h}, start + 10min);
    limit.heard({.error = "no answer"}, start + 11min);
    CHECK(limit.take_step("running", 0, start + 55min) == Step::none);
    CHECK_FALSE(limit.has_cut_short({}));
    CHECK(limit.take_step("running", 0, start + 125min) == Step::signal_ranks);
    limit.heard({.time_left = 5min + 1s}, start + 125min);
    CHECK(limit.take_step("running", 0, start + 126min) == Step::none);
    CHECK(limit.has_cut_short({}));

    limit.heard({.time_left = 1h}, start + 127min);
    CHECK(limit.take_step("running", 0, start + 182min) == Step::signal_ranks);
    limit.heard({}, start + 183min);
    CHECK(limit.warning_time() == never);
}

TEST_CASE("ranks have half of the job's time to start, or two minutes, before they are warned") {
    CHECK(limit_of(1min).warning_time() == start + 30s);
    CHECK(limit_of(5min).warning_time() == start + 2min);
    CHECK(limit_of(10min + 5s, {.warn_before = 10min}).warning_time() == start + 2min);
    CHECK(limit_of(13min, {.warn_before = 10min}).warning_time() == start + 3min);
}

TEST_CASE("a preempted job is warned, unless the scheduler's TERM stops it first") {
    TimeLimit limit = limit_of(1h);
    limit.heard({.time_left = 1h, .preempted = true}, start + 1s);
    CHECK(limit.take_step("running", 0, start + 1s) == Step::none);
    limit.heard({.time_left = 1h, .preempted = true}, start + 3s);
    CHECK(limit.take_step("stopping", 0, start + 4s) == Step::none);
    CHECK(limit.take_step("running", 0, start + 4s) == Step::signal_ranks);
}

TEST_CASE("after the warning no new attempt runs into the limit") {
    TimeLimit limit = limit_of(1h);
    CHECK(limit.take_step("spare", -1, start + 55min) == Step::none);
    CHECK(limit.take_step("running", 0, start + 55min) == Step::signal_ranks);
    CHECK(limit.take_step("stopping", 0, start + 56min) == Step::none);
    CHECK(limit.take_step("running", 1, start + 56min) == Step::stop_job);
    CHECK(limit.take_step("running", 1, start + 57min) == Step::none);
    // Another peer knows that stop by its verdict.
    CHECK(limit_of(1h).has_cut_short(stop_verdict(TimeLimit::stop_request())));

    CHECK(limit_of(1h).take_step("waiting", -1, start + 55min) == Step::stop_job);
    CHECK(limit_of(1h, {.warn_before = 5min}).take_step("waiting", -1, start + 55min) == Step::none);
}

TEST_CASE("a failure or a stop after the warning is not the time limit's doing") {
    const int signal = GENERATE(SIGUSR1, SIGTERM);
    TimeLimit limit = limit_of(1h, {.warn_before = 5min, .signal = signal, .requeues = 1});
    REQUIRE(limit.take_step("running", 0, start + 55min) == Step::signal_ranks);
    CHECK_FALSE(limit.has_cut_short(rank_failure_verdict({.exit_code = 1}, "a", 0)));
    CHECK_FALSE(limit.has_cut_short(stop_verdict({.signal = SIGTERM, .host = "a"})));
    CHECK(limit.has_cut_short(death_by(signal)) == (signal == SIGTERM));
}

TEST_CASE("preemption explains a TERM, but no failure and no dlaunchctl stop") {
    const ScheduledJob preempted{.preempted = true};
    CHECK(TimeLimit::was_preempted(stop_verdict({.signal = SIGTERM, .host = "a"}), preempted));
    CHECK(TimeLimit::was_preempted(death_by(SIGTERM), preempted));
    CHECK_FALSE(TimeLimit::was_preempted(death_by(SIGTERM), {}));
    CHECK_FALSE(TimeLimit::was_preempted(death_by(SIGSEGV), preempted));
    CHECK_FALSE(
        TimeLimit::was_preempted(stop_verdict({.signal = SIGTERM, .host = "a", .by_command = true}), preempted));
}

TEST_CASE("peers ask the scheduler together, less often the more they are, and once more before the warning") {
    CHECK(limit_of(1h).next_question(start, 70s) == start + 20s);
    CHECK(limit_of(1h, {.warn_before = 5min}, 640).next_question(start, 70s) == start + 230s);
    CHECK(limit_of(10min + 10s).next_question(start + 5min, 70s) == start + 5min + 7s);
    CHECK(limit_of(10min + 10s).next_question(start + 5min + 7s, 77s) == start + 5min + 20s);
}
