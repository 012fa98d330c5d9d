#include <csignal>

#include "agent/launcher_session.hpp"
#include "tests/unit/agent/action_history.hpp"
#include "tests/unit/agent/state_table_checks.hpp"

using namespace dlaunch;

namespace {

/// A launched agent's session, and all that it has done.
struct SessionScene : ActionHistory<LauncherSession> {
    explicit SessionScene(std::optional<TimePoint> call_until = {})
        : ActionHistory{LauncherSession{{"3", "n3", "login", call_until}}} {}

    /// Gets as far as the Launch of a job that can lose a node, or of one that cannot.
    void launch(bool has_spare) {
        Launch launch;
        launch.spec.recovery.spares = has_spare ? 1 : 0;
        launch.spec.heartbeat_timeout = 40s;
        decider.connected(now);
        decider.received(launch, now);
    }

    void run(bool has_spare) {
        launch(has_spare);
        REQUIRE(decider.prepared());
    }

    template <class Message>
    std::vector<Message> sent() {
        return messages_in<Message>(did<launcher_session::Send>());
    }

    launcher_session::Exit exit() {
        const auto exits = did<launcher_session::Exit>();
        REQUIRE(exits.size() == 1);
        return exits.front();
    }
};

}  // namespace

TEST_CASE("a launched agent's table of transitions has no pair twice, no state out of reach and no dead end") {
    check_state_table(launcher_session::table);
}

TEST_CASE("a new agent calls its launcher once") {
    SessionScene scene;
    CHECK_FALSE(scene.decider.dial_failed("timed out", DialFailure::passing, scene.now));
    CHECK(mentions(scene.exit().failure, "n3 cannot reach the launcher on login: timed out"));
}

TEST_CASE("an agent that returns keeps calling until its time is up or the launcher is gone") {
    const TimePoint start = SessionScene::start;
    SessionScene scene{start + 10s};
    CHECK(scene.decider.dial_failed("timed out", DialFailure::passing, start) == start + 1s);
    CHECK(scene.did<launcher_session::Exit>().empty());

    SECTION("it gets through") {
        scene.decider.connected(start + 1s);
        CHECK(scene.sent<AgentArrival>().at(0).returning);
    }
    SECTION("its time is up") {
        CHECK_FALSE(scene.decider.dial_failed("timed out", DialFailure::passing, start + 10s));
        CHECK_FALSE(scene.exit().redial_for);
    }
    SECTION("the launcher is gone") {
        CHECK_FALSE(scene.decider.dial_failed("refused", DialFailure::nobody_listens, start + 1s));
        CHECK_FALSE(scene.exit().redial_for);
    }
}

TEST_CASE("an agent waits a minute for its Launch") {
    SessionScene scene;
    scene.decider.connected(scene.now);
    scene.let_pass(59s);
    CHECK(scene.did<launcher_session::Exit>().empty());
    scene.let_pass(1s);
    CHECK(scene.exit().failure == "n3 lost the launcher on login: it sent no command");
}

TEST_CASE("an agent that has sent its verdict stays until the launcher hangs up, and does not return") {
    SessionScene scene;
    scene.run(true);
    scene.decider.finished({7, "rank 0 failed"});
    CHECK(scene.sent<Verdict>().at(0).exit_code == 7);
    CHECK(scene.did<launcher_session::Exit>().empty());
    scene.decider.disconnected("connection closed");
    CHECK(scene.exit().failure.empty());
    CHECK_FALSE(scene.exit().redial_for);
}

TEST_CASE("an agent whose launcher is silent gives its ranks a short grace, and exits after them") {
    const bool has_spare = GENERATE(false, true);
    SessionScene scene;
    scene.run(has_spare);
    scene.let_pass(59s);
    CHECK(scene.sent<Heartbeat>().size() == 5);
    CHECK(scene.did<launcher_session::Abort>().empty());

    scene.let_pass(1s);
    const launcher_session::Abort abort = scene.did<launcher_session::Abort>().at(0);
    CHECK(abort.grace == 2s);
    CHECK(scene.did<launcher_session::Exit>().empty());
    scene.decider.finished(abort.verdict);
    CHECK(scene.exit().failure == "n3 lost the launcher on login: no heartbeat for 40 s");
    CHECK(scene.exit().redial_for.has_value() == has_spare);
}

TEST_CASE("an agent that was told to stop or given a verdict does not return") {
    SessionScene scene;
    scene.run(true);
    SECTION("a stop") { scene.decider.stop_requested({SIGTERM}); }
    SECTION("a verdict") { scene.decider.received(Verdict{1, "rank 0 failed"}, scene.now); }
    scene.decider.disconnected("connection reset");
    scene.decider.finished({1, "rank 0 failed"});
    CHECK_FALSE(scene.exit().redial_for);
}

TEST_CASE("a stop that comes while the node is being prepared starts no agent") {
    SessionScene scene;
    scene.launch(false);
    scene.decider.received(StopRequest{SIGINT}, scene.now);
    CHECK(scene.sent<Verdict>().at(0).exit_code == 130);
    CHECK_FALSE(scene.decider.prepared());
}

TEST_CASE("an agent keeps its link alive for as long as its node is being prepared") {
    SessionScene scene;
    scene.launch(false);
    for (Duration passed = 10s; passed <= 100s; passed += 10s) {
        scene.decider.received(Heartbeat{}, scene.now + passed);
        scene.decider.advance_to(scene.now + passed);
    }
    CHECK(scene.sent<Heartbeat>().size() == 10);
    CHECK(scene.decider.prepared());
}

TEST_CASE("an agent takes only one Launch") {
    SessionScene scene;
    scene.run(false);
    scene.decider.received(Launch{}, scene.now);
    CHECK(scene.did<launcher_session::Prepare>().size() == 1);
}
