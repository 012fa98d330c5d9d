#include <csignal>

#include "common/version.hpp"
#include "launcher/fan_out/launcher_lifecycle.hpp"
#include "tests/unit/agent/action_history.hpp"
#include "tests/unit/agent/state_table_checks.hpp"

using namespace dlaunch;

namespace {

/// A launcher of the hosts a and b, and all that it has done. Its agents are never missed for their silence.
struct LauncherScene : ActionHistory<LauncherLifecycle> {
    explicit LauncherScene(int least_members = 0, Duration heartbeat_timeout = 24h, bool killed_after_loss = false)
        : ActionHistory{make_launcher(least_members, heartbeat_timeout, killed_after_loss)} {}

    static LauncherLifecycle make_launcher(int least_members, Duration heartbeat_timeout, bool killed_after_loss) {
        AgentSpec spec{
            .members = 2, .join_timeout = 60s, .heartbeat_timeout = heartbeat_timeout, .shutdown_timeout = 6s};
        spec.recovery.least_members = least_members;
        return {{spec, {"a", "b"}, "login", "ssh", [] { return "Password:"; }, start, killed_after_loss}, start};
    }

    void arrive(AgentLinkId link, const std::string& node, bool returning = false) {
        decider.link_opened(link);
        decider.received(link, AgentArrival{node, std::string{version}, returning}, now);
    }

    /// The nodes have the links 1 and 2.
    void run() {
        arrive(1, "0");
        arrive(2, "b");
        decider.received(1, Progress{.attempt = 0}, now);
    }

    bool has_announced() { return !did<launcher_lifecycle::Announce>().empty(); }

    Verdict verdict() {
        let_pass(0s);
        const auto announced = did<launcher_lifecycle::Announce>();
        REQUIRE(announced.size() == 1);
        return announced.front().verdict;
    }
};

}  // namespace

TEST_CASE("a launcher's table of transitions has no pair twice, no state out of reach and no dead end") {
    check_state_table(launcher_lifecycle::table);
}

TEST_CASE("a launcher admits each node once, by number or by name, and then needs no ticket") {
    LauncherScene scene;
    scene.arrive(1, "b");
    scene.arrive(2, "1");
    scene.arrive(3, "2");
    CHECK(scene.did<launcher_lifecycle::Close>().size() == 2);
    CHECK(scene.did<launcher_lifecycle::RemoveTicket>().empty());
    scene.arrive(4, "0");
    const auto admitted = scene.did<launcher_lifecycle::Admit>();
    REQUIRE(admitted.size() == 2);
    CHECK(admitted[0].node == 1);
    CHECK(admitted[1].node == 0);
    CHECK(scene.did<launcher_lifecycle::RemoveTicket>().size() == 1);
}

TEST_CASE("a launcher whose agent never calls names the host, and keeps that verdict over the daemon's") {
    LauncherScene scene;
    scene.arrive(1, "0");
    scene.let_pass(60s);
    scene.decider.daemon_decided({125, "a left"}, scene.now);
    scene.decider.link_closed(1, scene.now);
    CHECK(scene.verdict().exit_code == 124);
    CHECK(mentions(scene.verdict().reason, "1 of 2 nodes joined; missing: b (Password:); check that ssh"));
}

TEST_CASE("an agent of another major version ends the launch") {
    LauncherScene scene;
    scene.decider.link_opened(1);
    scene.decider.received(1, AgentArrival{"0", "99.0.0"}, scene.now);
    CHECK(mentions(scene.verdict().reason, "a has dlaunch 99.0.0 but login has"));
    CHECK(scene.did<launcher_lifecycle::Admit>().empty());
}

TEST_CASE("a starter that fails ends a job only if the job needs its node") {
    const bool elastic = GENERATE(false, true);
    LauncherScene scene{elastic ? 1 : 0};
    scene.decider.starter_failed({125, "ssh exited"}, {1}, scene.now);
    scene.let_pass(0s);
    CHECK(scene.has_announced() == !elastic);
    CHECK(scene.did<Note>().size() == (elastic ? 1U : 0U));
}

TEST_CASE("once a job runs, its daemon's verdict replaces the launcher's own") {
    LauncherScene scene;
    scene.run();
    CHECK(scene.decider.state() == "running");
    scene.decider.link_closed(2, scene.now);
    CHECK(scene.decider.state() == "stopping");
    scene.decider.daemon_decided({7, "rank 0 failed"}, scene.now);
    CHECK_FALSE(scene.has_announced());
    scene.decider.received(1, Verdict{125, "lost node 1"}, scene.now);
    CHECK(scene.verdict().exit_code == 7);
}

TEST_CASE("an agent that returns replaces its earlier link") {
    LauncherScene scene{1};
    scene.run();
    scene.arrive(3, "1", true);
    CHECK(scene.did<launcher_lifecycle::Close>().at(0).link == 2);
    CHECK(scene.did<launcher_lifecycle::Admit>().at(2).returning);
    CHECK(scene.decider.state() == "running");
}

TEST_CASE("a silent agent is lost, unless the launcher itself has stopped reading it") {
    LauncherScene scene{0, 40s};
    scene.run();
    scene.decider.link_paused(1);
    scene.let_pass(60s);
    const auto closed = scene.did<launcher_lifecycle::Close>();
    REQUIRE(closed.size() == 1);
    CHECK(closed.front().link == 2);
    CHECK(mentions(messages_in<Verdict>(scene.did<launcher_lifecycle::Broadcast>()).at(0).reason,
                   "lost node 1, b: no heartbeat for 40 s"));
}

TEST_CASE("a lost node is named while the other ranks end, and at once where the launcher is about to be killed") {
    for (const bool killed_after_loss : {false, true}) {
        LauncherScene scene{0, 24h, killed_after_loss};
        scene.run();
        scene.decider.link_closed(2, scene.now);
        if (!killed_after_loss) {
            scene.let_pass(1s);
            CHECK(scene.did<Note>().empty());
        }
        scene.let_pass(killed_after_loss ? 0s : 1s);
        const auto notes = scene.did<Note>();
        REQUIRE(notes.size() == 1);
        CHECK(notes.front().text.starts_with("lost node 1, b: "));
        CHECK(mentions(notes.front().text, "waiting for the ranks on a to end"));
    }
}

TEST_CASE("a stop ends the launcher even if no agent answers") {
    LauncherScene scene;
    scene.run();
    scene.decider.stop_requested({SIGTERM}, scene.now);
    Duration wait = 15s;
    SECTION("no output flows") {}
    SECTION("output is held up, which counts for as long as --shutdown-timeout") {
        scene.decider.link_paused(1);
        wait = 21s;
    }
    SECTION("a kill follows") {
        scene.decider.link_paused(1);
        scene.decider.stop_requested({.signal = SIGINT, .kill = true}, scene.now);
        wait = 3s;
    }
    scene.let_pass(wait - 1ms);
    CHECK_FALSE(scene.has_announced());
    scene.let_pass(1ms);
    CHECK(scene.verdict().exit_code == 143);
}

TEST_CASE("a job that has succeeded waits for its output for as long as that flows") {
    LauncherScene scene;
    scene.run();
    scene.decider.daemon_decided({.of_job = true}, scene.now);
    scene.decider.received(1, Verdict{.of_job = true}, scene.now);
    for (int second = 0; second < 100; ++second) {
        scene.decider.received(2, Output{.bytes = "line\n"}, scene.now);
        scene.let_pass(1s);
    }
    CHECK_FALSE(scene.has_announced());
    scene.let_pass(6s);
    CHECK(scene.verdict().exit_code == 0);
    CHECK(mentions(scene.did<Note>().at(0).text, "every rank succeeded, but then the agent on b was lost"));
}

TEST_CASE("starters are signalled only if they linger after the verdict") {
    LauncherScene scene;
    scene.decider.stop_requested({SIGINT}, scene.now);
    CHECK(scene.verdict().exit_code == 130);

    SECTION("they end") {
        scene.decider.starters_ended(scene.now);
        scene.let_pass(1min);
        CHECK(scene.did<launcher_lifecycle::TerminateStarters>().empty());
    }
    SECTION("they linger") {
        scene.let_pass(3s);
        CHECK(scene.did<launcher_lifecycle::TerminateStarters>().size() == 1);
        CHECK(scene.did<launcher_lifecycle::Leave>().empty());
        scene.let_pass(3s);
    }
    CHECK(scene.did<launcher_lifecycle::Leave>().size() == 1);
}

TEST_CASE("input goes to the node that asked for it, and a question to the agent heard from last") {
    LauncherScene scene;
    CHECK_FALSE(scene.decider.ask({}));
    scene.run();
    scene.decider.received(2, InputWanted{}, scene.now);
    scene.decider.received(1, Heartbeat{}, scene.now);
    scene.decider.input_read({"yes\n"});
    CHECK(scene.decider.ask({}));
    const auto sent = scene.did<launcher_lifecycle::Send>();
    CHECK(sent.at(0).link == 2);
    CHECK(sent.at(1).link == 1);
}

TEST_CASE("a detached job runs once every node of one attempt has said so") {
    LauncherScene scene;
    scene.run();
    scene.decider.received(1, RanksRun{.attempt = 0, .nodes = 2}, scene.now);
    scene.decider.received(1, RanksRun{.attempt = 1, .nodes = 2}, scene.now);
    scene.decider.received(2, RanksRun{.attempt = 0, .nodes = 2}, scene.now);
    CHECK(scene.did<RanksRun>().empty());
    scene.decider.received(2, RanksRun{.attempt = 1, .nodes = 2}, scene.now);
    CHECK(scene.did<RanksRun>().size() == 1);
}

TEST_CASE("what is typed goes only to the node that has the rank, and the node's loss ends that") {
    LauncherScene scene;
    scene.run();
    scene.decider.attach({AttachRequest::Kind::open, 9});
    scene.decider.received(2, AttachReply{AttachReply::Kind::opened, 9}, scene.now);
    scene.decider.attach({AttachRequest::Kind::input, 9, "c\n"});
    CHECK(messages_in<AttachRequest>(scene.did<launcher_lifecycle::Broadcast>()).size() == 1);
    const auto sent = scene.did<launcher_lifecycle::Send>();
    REQUIRE(sent.size() == 1);
    CHECK(sent.front().link == 2);
    scene.decider.link_closed(2, scene.now);
    CHECK(scene.did<AttachReply>().back().kind == AttachReply::Kind::ended);
}
