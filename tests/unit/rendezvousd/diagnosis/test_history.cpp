#include <climits>

#include "common/protocol/control_messages.hpp"
#include "rendezvousd/diagnosis/history_recorder.hpp"
#include "tests/support/job_disk.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

using namespace dlaunch;

namespace {

using Seconds = std::vector<std::int64_t>;

/// Starting, slow, stalled, stopping and waiting.
Seconds seconds_of(const LostTime& lost) {
    Seconds seconds;
    for (const LostPart& part : lost_parts)
        seconds.push_back(std::chrono::round<std::chrono::seconds>(lost.*part.time).count());
    return seconds;
}

/// The time since the job's first attempt began.
TimePoint at(Duration time) { return TimePoint{} + 1h + time; }

struct RecordedJob {
    RecordedJob() { begin(0s); }

    void begin(Duration time) {
        recorder.attempt_began({.attempt = attempts++}, at(time));
        timeline = AttemptTimeline{at(time)};
    }

    void end(Duration time, const Verdict& outcome = {1, "failed"}) {
        recorder.attempt_ended(timeline, outcome, at(time));
    }

    void stall(Duration began, Duration found) { timeline.note_stall({finding, at(began)}, at(found)); }
    void pass(Duration began, Duration ended) { timeline.note_stall({finding, at(began), at(ended)}, at(ended)); }

    /// Ten steps of a second give it away.
    void slow(int rank, Duration delay, Duration found) {
        slow_ranks[rank] = {.rank = rank, .delay = delay, .step = 1s, .steps = 10, .since = at(found - 10s)};
        look(found);
    }

    void look(Duration time) { timeline.note_pace(slow_ranks, at(time)); }

    [[nodiscard]] JobHistory history(Duration time) const {
        return recorder.history(timeline, at(time)).value_or(JobHistory{.is_timed = false});
    }
    [[nodiscard]] Seconds lost(Duration time) const { return seconds_of(history(time).totals.lost); }

    HistoryRecorder recorder;
    AttemptTimeline timeline;
    int attempts = 0;
    WatchFinding finding{.ranks = {2}, .headline = "rank 2 is missing"};
    std::map<int, SlowRank> slow_ranks;
};

JobHistory history_of(const Job& job, TimePoint now) {
    return job.history(now).value_or(JobHistory{.is_timed = false});
}

}  // namespace

TEST_CASE("a healthy job loses nothing, however slow its start") {
    RecordedJob job;
    job.timeline.groups_seen(at(5min));
    job.recorder.job_ended(job.timeline, {}, at(6min));
    const JobHistory history = job.history(1h);
    CHECK(history.totals.goodput() == 1);
    CHECK(history.totals.duration == 6min);
    CHECK(history.attempts.at(0).exit_code == 0);
    CHECK(HistoryRecorder{}.totals({}, at(1h)).goodput() == 0);
}

TEST_CASE("a restart costs the stop, the wait, and the time until there are process groups again") {
    RecordedJob job;
    SECTION("with PyTorch") { job.timeline.groups_seen(at(9s)); }
    SECTION("also if the first attempt had none") {}
    job.timeline.rank_failed({.dying_for = 1s}, at(101s));
    job.timeline.stopped(at(101s));
    job.end(103s);
    CHECK(job.lost(105s) == Seconds{0, 0, 0, 3, 2});
    job.begin(110s);
    job.timeline.groups_seen(at(120s));
    job.recorder.job_ended(job.timeline, {}, at(200s));
    CHECK(job.lost(200s) == Seconds{10, 0, 0, 3, 7});
    CHECK(job.history(200s).totals.goodput() == Approx(0.9));
    CHECK(seconds_of(job.history(200s).attempts.at(0).lost) == Seconds{0, 0, 0, 3, 7});
}

TEST_CASE("a restart that shows no process groups is lost only if an earlier attempt had them") {
    RecordedJob job;
    const bool had_groups = GENERATE(false, true);
    if (had_groups) job.timeline.groups_seen(at(1s));
    job.end(10s);
    job.begin(10s);
    CHECK(job.lost(30s) == Seconds{had_groups ? 20 : 0, 0, 0, 0, 0});
    job.end(30s, {});
    CHECK(job.lost(30s) == Seconds{0, 0, 0, 0, 0});
}

TEST_CASE("a stall is lost time unless it passes") {
    RecordedJob job;
    job.stall(100s, 160s);
    CHECK(job.lost(170s) == Seconds{0, 0, 70, 0, 0});

    SECTION("it passes") {
        job.pass(100s, 180s);
        CHECK(job.history(200s).totals.goodput() == 1);
        CHECK(job.history(200s).totals.paused == 80s);
        // A timeout's silence that began in it is lost only from its end.
        job.timeline.silent_since(at(150s));
        CHECK(job.lost(200s) == Seconds{0, 0, 20, 0, 0});
    }
    SECTION("a timeout ends it, and is not counted again") {
        job.timeline.silent_since(at(90s));
        job.timeline.stopped(at(390s));
        job.end(400s, {124, "hung", {.finding = job.finding}});
        CHECK(job.lost(400s) == Seconds{0, 0, 290, 10, 0});
        CHECK(job.history(400s).totals.stalls.total() == 1);
    }
    SECTION("its verdict is revised") {
        job.finding = {.kind = WatchFinding::Kind::astray, .ranks = {3}, .headline = "rank 3 is astray"};
        job.stall(100s, 180s);
        CHECK(job.history(200s).attempts.at(0).stalls.at(0).ranks == std::vector{3});
        CHECK(job.history(200s).totals.stalls.total() == 1);
    }
    SECTION("another takes its place") {
        job.stall(150s, 210s);
        CHECK(job.lost(220s) == Seconds{0, 0, 70, 0, 0});
        CHECK(job.history(220s).totals.paused == 50s);
    }
    SECTION("the daemon restarts") {
        job.timeline = {job.timeline.record(), at(0s)};
        CHECK(job.lost(200s) == Seconds{0, 0, 0, 0, 0});
        job.stall(101s, 200s);
        CHECK(job.lost(200s) == Seconds{0, 0, 100, 0, 0});
        CHECK(job.history(200s).totals.stalls.total() == 1);
    }
}

TEST_CASE("a timeout that comes before the warning gives the attempt its stall") {
    RecordedJob job;
    job.timeline.rank_failed({.timed_out = true, .last_trace = RankTrace{.quiet_for = 30s}}, at(50s));
    job.end(54s, {1, "timed out\nmore", {.culprit = Culprit{.rank = 2, .host = "n3"}, .finding = job.finding}});
    const AttemptEntry attempt = job.history(54s).attempts.at(0);
    CHECK(seconds_of(attempt.lost) == Seconds{0, 0, 30, 4, 0});
    CHECK(std::tie(attempt.rank, attempt.host, attempt.reason) == std::tuple{2, "n3", "timed out"});
    CHECK(std::tie(attempt.stalls.at(0).start, attempt.stalls.at(0).duration) == std::tuple{20s, 30s});
}

TEST_CASE("slow ranks cost the delay of the slowest, and nothing during a stall") {
    RecordedJob job;
    job.slow(1, 500ms, 110s);
    job.slow(2, 250ms, 120s);
    job.look(200s);
    CHECK(job.lost(200s) == Seconds{0, 50, 0, 0, 0});

    SECTION("one recovers, and is slow again much later") {
        for (auto& [rank, slow] : job.slow_ranks) slow.until = at(200s);
        job.look(200s);
        job.slow_ranks[1].until.reset();
        job.look(1000s);
        CHECK(job.lost(1000s) == Seconds{0, 55, 0, 0, 0});
        CHECK(job.history(1000s).totals.stragglers == 2);
    }
    SECTION("a stall is found to have begun earlier") {
        job.stall(160s, 220s);
        job.look(230s);
        CHECK(job.lost(240s) == Seconds{0, 30, 80, 0, 0});
        job.pass(160s, 260s);
        CHECK(job.lost(300s) == Seconds{0, 50, 0, 0, 0});
    }
    SECTION("so is the silence before a timeout") {
        job.timeline.silent_since(at(140s));
        CHECK(job.lost(200s) == Seconds{0, 20, 60, 0, 0});
    }
    SECTION("for weeks") {
        for (Duration time = 230s; time <= 2'000'100s; time += 30s) job.look(time);
        CHECK(job.lost(2'000'100s) == Seconds{0, 1'000'000, 0, 0, 0});
        CHECK(job.timeline.record().slow.size() <= 64);
    }
}

TEST_CASE("a history of any length fits a frame, and its totals stay exact") {
    RecordedJob job;
    const std::string text(10'000, 'x');
    job.finding = {.ranks = std::vector<int>(1000, INT_MAX), .headline = text};
    const Verdict outcome{1, text, {.culprit = Culprit{.host = text, .evidence = {.exception = text}}}};
    Duration time{};
    for (int count = 0; count < 1000; ++count) {
        job.timeline.stopped(at(time + 19s));
        job.end(time + 20s, outcome);
        job.begin(time += 22s);
    }
    for (int count = 0; count < 300; ++count, time += 100s) {
        job.stall(time, time + 60s);
        job.pass(time, time + 70s);
        job.slow_ranks[count] = {.rank = count, .host = text, .since = at(time), .until = at(time)};
    }
    job.look(time);

    const JobHistory history = job.history(time);
    CHECK(encode_control(RankStatus{.state = text.substr(0, 1000), .history = history}).size() < job_frame_limit);
    CHECK(history.attempts.back().number == 1000);
    CHECK(history.attempts.size() > 10);
    CHECK(seconds_of(history.totals.lost) == Seconds{0, 0, 0, 1000, 2000});
    CHECK(history.totals.paused == 300 * 70s);
    const Unlisted unlisted = history.unlisted();
    CHECK(unlisted.attempts == 1001 - std::ssize(history.attempts));
    CHECK(std::pair{unlisted.stalls, unlisted.stragglers} == std::pair<std::int64_t, std::int64_t>{300 - 48, 300 - 32});
}

TEST_CASE("a job's history goes on after a restart of the daemon, whatever its clocks do") {
    JobScene scene{true};
    scene.start_two(1);
    scene.pass(10s);
    scene.from(1, RankFailed{.rank = 1, .exit_code = 3});
    scene.pass(2s);
    scene.from_all(Ended{});
    scene.prepare(1);
    JobDisk disk;
    disk.save(scene.job);
    SavedJob saved = load_jobs(disk.entries()).at(0).saved;

    // The machine has been restarted too, so its steady clock is an hour behind.
    const TimePoint now = scene.now - 1h + 8s;
    const JobHistory history = history_of(Job{saved, now, 1h}, now);
    CHECK(history.totals.duration == 20s);
    CHECK(seconds_of(history.totals.lost) == Seconds{0, 0, 0, 2, 0});
    CHECK(std::pair{history.attempts.at(0).exit_code, history.attempts.at(0).host} ==
          std::pair{std::optional{3}, std::string{"n2"}});
    CHECK_FALSE(history.attempts.at(1).exit_code);

    CHECK(history_of(Job{saved, now, -100h}, now).totals.duration == 12s);
    CHECK(decode_job(
        encode_job(RankStatus{.history = history_of(Job{saved, now, 100 * longest_duration}, now)}).substr(4)));
    saved.header.history.reset();
    CHECK_FALSE(Job{saved, now}.history(now));
}

TEST_CASE("a silent node costs the time since its last heartbeat") {
    JobScene scene;
    scene.start_two();
    scene.pass(10s);
    scene.from_all(Heartbeat{});
    for (int beat = 0; beat < 3; ++beat) {
        scene.pass(10s);
        scene.from(0, Heartbeat{});
    }
    scene.pass(1s);
    scene.from(0, Ended{.stopped = 1});
    const JobHistory history = scene.sent<RankStatus>(0).at(0).history.value_or(JobHistory{});
    CHECK(seconds_of(history.totals.lost) == Seconds{0, 0, 30, 1, 0});
    CHECK(history.attempts.at(0).host == "n2");
    CHECK_FALSE(history.attempts.at(0).rank);
}

TEST_CASE("in a large job only the first agent is sent a long history whole") {
    constexpr int agents = 1000;
    Membership members{{}};
    Outbox outbox;
    for (int node = 0; node < agents; ++node) {
        const Join join = join_from(fmt::format("n{}", node), agents, node);
        outbox.connect(members.add(member_of(join, {}), settings_of(join), at(0s)), static_cast<LinkId>(node));
    }
    members.form_round();
    outbox.share_history(members, {.totals = {.attempts = 50}, .attempts = {50, {.reason = std::string(1000, 'x')}}});
    const std::vector<Envelope> sent = outbox.take();
    REQUIRE(std::ssize(sent) == agents);
    const auto history_in = [](const Envelope& envelope) {
        return std::get<RankStatus>(envelope.message).history.value_or(JobHistory{});
    };
    CHECK(history_in(sent.front()).attempts.size() == 50);
    CHECK(history_in(sent.back()).attempts.size() == 16);
    CHECK(history_in(sent.back()).unlisted().attempts == 34);
}
