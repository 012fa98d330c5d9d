#include <algorithm>
#include <csignal>

#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/diagnosis/traces.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

using namespace dlaunch;

namespace {

/// Three nodes with a rank each, which answer every inquiry at once from `job`.
struct WatchedScene : JobScene {
    explicit WatchedScene(Duration stall_warning = 1min) {
        for (const int rank : {0, 1, 2}) {
            Join join = join_from(fmt::format("n{}", rank + 1), 3, rank);
            join.stall_warning = stall_warning;
            join.heartbeat_timeout = {};
            add(join);
        }
        prepare();
        for (RankTrace& trace : ranks.status.traces) trace.quiet_for = {};
    }

    /// In steps of a quarter second. Ranks that wait grow quiet meanwhile.
    void run_for(Duration time) {
        for (Duration passed{}; passed < time; passed += 250ms) {
            for (RankTrace& trace : ranks.status.traces)
                trace.quiet_for = trace.waiting ? trace.quiet_for + 250ms : 0ms;
            pass(250ms);
            answer();
        }
    }

    void answer() {
        const std::vector<Inquire> questions = sent<Inquire>(0);
        for (; answered < questions.size(); ++answered) {
            for (const int rank : {0, 1, 2}) {
                from(static_cast<LinkId>(rank),
                     RankStatus{
                         .id = questions[answered].id, .ranks = {ranks.state(rank)}, .traces = {ranks.trace(rank)}});
            }
        }
    }

    void hang() {
        from_all(Symptoms{.has_collectives = true});
        run_for(100s);
        ranks.wait_in({0, 1}, collective("0", 5));
    }

    /// The first two ranks die of a timeout, without a last trace.
    void time_out() {
        for (const int rank : {0, 1}) {
            from(static_cast<LinkId>(rank),
                 RankFailed{.rank = rank, .exit_code = 1, .lost_peer = true, .timed_out = true});
            from(static_cast<LinkId>(rank), Ended{});
        }
    }

    std::vector<std::string> notes() {
        std::vector<std::string> texts;
        for (const Note& note : sent<Note>(0)) texts.push_back(note.text);
        return texts;
    }

    TracedJob ranks{3};
    std::size_t answered = 0;
};

}  // namespace

TEST_CASE("a job without collectives is asked nothing, and one that has them ever more seldom") {
    WatchedScene scene;
    scene.run_for(5min);
    CHECK(scene.answered == 0);
    scene.from_all(Symptoms{.has_collectives = true});
    scene.run_for(5min);
    const std::size_t early = scene.answered;
    scene.run_for(5min);
    CHECK(scene.answered - early <= 10);
    CHECK(scene.notes().empty());
    CHECK(std::ranges::count(scene.sent<Inquire>(0), Depth::states, &Inquire::depth) ==
          std::ssize(scene.sent<Inquire>(0)));
}

TEST_CASE("a stall is told once, when it has lasted for --stall-warning, and so is its end; nothing is stopped") {
    WatchedScene scene;
    scene.hang();
    scene.run_for(59s);
    CHECK(scene.notes().empty());
    scene.run_for(2s);
    REQUIRE(scene.notes().size() == 1);
    CHECK(scene.notes()[0].starts_with("collectives have stood still for 60 s: rank 2 (n3, pid 102) is missing"));

    scene.run_for(10min);
    const LinkId asker = 9;
    scene.job.answer(asker, Query{}, scene.now);
    scene.answer();
    CHECK(scene.sent<RankStatus>(asker).at(0).findings.at(0).ranks == std::vector{2});
    CHECK(scene.notes().size() == 1);

    for (RankTrace& trace : scene.ranks.status.traces) trace.waiting = false;
    scene.run_for(6s);
    CHECK(scene.notes().at(1).starts_with("the stall has passed"));
    CHECK(scene.sent<Stop>(0).empty());
}

TEST_CASE("a job that finishes before the next look still says that its stall has passed") {
    WatchedScene scene;
    scene.hang();
    scene.run_for(61s);
    scene.from_all(Ended{});
    CHECK(scene.notes().at(1).starts_with("the stall has passed"));
}

TEST_CASE("--stall-warning off says nothing") {
    WatchedScene scene{0s};
    scene.hang();
    scene.run_for(5min);
    CHECK(scene.notes().empty());
}

TEST_CASE("after a timeout the cause is the rank that held the others up, and the counts add up") {
    WatchedScene scene;
    scene.hang();
    const bool takes_it_along = GENERATE(false, true);
    scene.run_for(takes_it_along ? 10min : 10s);
    scene.time_out();
    if (takes_it_along) {  // As NCCL's watchdog does.
        scene.from(2, RankFailed{.rank = 2, .signal = SIGABRT, .lost_peer = true, .timed_out = true});
    } else {
        scene.pass(3s);
        scene.from(2, RankStatus{.id = scene.sent<Inquire>(2).back().id, .ranks = {scene.ranks.state(2)}});
        scene.pass(20s);
        CHECK(scene.sent<Stop>(2).size() == 1);
    }
    scene.from(2, Ended{0, takes_it_along ? 0 : 1});

    const Verdict verdict = scene.sent<Verdict>(0).at(0);
    const Culprit culprit = verdict.details.culprit.value_or(Culprit{});
    CHECK(verdict.exit_code == 1);
    CHECK(culprit.rank == 2);
    CHECK(culprit.held_others_up);
    CHECK(culprit.stack == "load (data.py:1)");
    CHECK(verdict.details.first_victim.value_or(Culprit{.rank = -1}).rank == 0);
    CHECK(verdict.details.lost_peer == 2);
    CHECK(verdict.details.stopped == 0);
}

TEST_CASE("a rank's own error outweighs a stall that was found before") {
    WatchedScene scene;
    scene.hang();
    scene.run_for(2min);
    scene.from(0, RankFailed{.rank = 0, .exit_code = 1, .lost_peer = true, .timed_out = true});
    scene.from(1, RankFailed{.rank = 1, .exit_code = 7});
    scene.from_all(Ended{});
    CHECK(scene.sent<Verdict>(0).at(0).details.culprit.value_or(Culprit{}).exit_code == 7);
}

TEST_CASE("a stall has passed when the ranks that waited have exited 0") {
    WatchedScene scene;
    scene.hang();
    scene.run_for(61s);
    for (const int rank : {0, 1}) {
        scene.ranks.state(rank).life = RankState::Life::exited;
        scene.ranks.trace(rank) = {.rank = rank, .number = rank};
    }
    scene.run_for(2s);
    CHECK(scene.notes().at(1).starts_with("the stall has passed"));
}

TEST_CASE("one rank's long wait does not hide a later hang among the others") {
    WatchedScene scene;
    scene.from_all(Symptoms{.has_collectives = true});
    scene.ranks.add_group("1", {0, 1});
    scene.ranks.wait_in({2}, collective("0", 5, "barrier"));
    scene.run_for(5min);
    CHECK(contains(scene.notes().at(0), "ranks 0-1 are missing"));
    scene.ranks.wait_in({0}, collective("1", 1));
    scene.run_for(65s);
    CHECK(contains(scene.notes().at(1), ": rank 1 (n2, pid 101) is missing"));
    scene.run_for(5min);
    CHECK(scene.notes().size() == 2);
}

TEST_CASE("after a hang, the culprit is not also counted as stopped, unless it had left") {
    WatchedScene scene;
    scene.hang();
    const bool has_left = GENERATE(false, true);
    if (has_left) {
        scene.ranks.state(2).life = RankState::Life::exited;
        scene.ranks.trace(2) = {.rank = 2, .number = 2};
    }
    scene.run_for(5s);
    scene.from_all(Symptoms{.hung = true});
    scene.answer();
    for (const int rank : {0, 1, 2}) scene.from(static_cast<LinkId>(rank), Ended{0, rank == 2 && has_left ? 0 : 1});
    const FailureEvidence details = scene.sent<Verdict>(0).at(0).details;
    CHECK(details.culprit.value_or(Culprit{}).rank == 2);
    CHECK(details.stopped == 2);
}
