#include <csignal>

#include "agent/lifecycle.hpp"
#include "agent/process/signal_relay.hpp"
#include "tests/unit/agent/action_history.hpp"
#include "tests/unit/agent/state_table_checks.hpp"

using namespace dlaunch;

namespace {

/// An agent whose ranks have just started, and all that it has done.
struct Scene : ActionHistory<Lifecycle> {
    Scene(bool standing, bool fenced)
        : ActionHistory{
              Lifecycle{{.members = 2, .heartbeat_timeout = 40s, .join_timeout = 10min}, "the daemon", 30s, start}} {
        decider.connected({.standing = standing}, now);
        decider.received(Round{.fenced = fenced}, now);
    }

    template <class Message>
    std::vector<Message> sent() {
        return messages_in<Message>(did<action::Send>());
    }

    int exit_code() { return did<action::Exit>().at(0).verdict.exit_code; }
};

}  // namespace

TEST_CASE("an agent's table of transitions has no pair twice, no state out of reach and no dead end") {
    check_state_table(lifecycle::table);
}

TEST_CASE("an event that a table ignores changes nothing, and one that it lacks is an error that names both") {
    using lifecycle::Event;
    StateMachine machine{lifecycle::table};
    CHECK(machine.take(Event::round_began));
    CHECK_FALSE(machine.take(Event::step_ordered));
    CHECK(machine.is(lifecycle::State::running));
    CHECK_THROWS_WITH(machine.take(Event::membership_lost),
                      "internal error: the event membership_lost came in the state running; please report it");
}

TEST_CASE("an agent tells dlaunchctl what it is doing") {
    Scene scene{true, true};
    CHECK(scene.decider.state() == "running");
    scene.decider.received(Stop{0, SIGTERM}, scene.now);
    scene.decider.ranks_ended(1, scene.now);
    CHECK(scene.decider.state() == "stopping");
    scene.decider.received(Standby{.spare = true}, scene.now);
    CHECK(scene.decider.state() == "spare");
    scene.decider.received(OpenStore{1}, scene.now);
    CHECK(scene.decider.state() == "starting");
    scene.decider.received(Round{1}, scene.now);
    scene.decider.received(Dismissed{"it was silent"}, scene.now);
    CHECK(scene.decider.state() == "stopping");
    scene.decider.ranks_ended(1, scene.now);
    CHECK(scene.decider.state() == "waiting");
}

TEST_CASE("a keeper may hold ranks only under a daemon that says that it hangs up on dismissal") {
    Scene scene{true, true};
    CHECK_FALSE(scene.did<Lease>().back().may_hold);
    scene.decider.disconnected("it was upgraded", scene.now);
    scene.decider.connected({.standing = true, .features = own_features()}, scene.now);
    scene.decider.received(HeartbeatAck{scene.now.time_since_epoch().count()}, scene.now);
    CHECK(scene.did<Lease>().back().may_hold);
}

TEST_CASE("heartbeats can be more frequent than the lease needs, but never less") {
    for (const auto& [interval, count] : {std::pair{2s, 10U}, std::pair{60s, 2U}}) {
        Scene scene{true, true};
        scene.decider.send_heartbeats_at_least_every(interval);
        scene.decider.connected({.standing = true}, scene.now);
        scene.let_pass(19s);
        CHECK(scene.sent<Heartbeat>().size() == count);
    }
}

TEST_CASE("a lease runs from when the acknowledged heartbeat was sent") {
    Scene scene{false, true};
    const TimePoint start = scene.now;
    scene.let_pass(19s);
    scene.decider.received(HeartbeatAck{scene.sent<Heartbeat>().at(0).sent_at}, scene.now);
    CHECK(scene.did<Lease>().back().end == (start + 50s).time_since_epoch().count());

    scene.let_pass(30999ms);
    CHECK(scene.did<action::StopRanks>().empty());
    scene.let_pass(1ms);
    CHECK(scene.did<action::StopRanks>().at(0).signal == SIGKILL);
    CHECK(scene.did<action::Exit>().empty());
    scene.decider.ranks_ended(0, scene.now);
    CHECK(scene.exit_code() == 125);
}

TEST_CASE("an agent that was suspended asks for a new lease at once, and waits a whole timeout for it") {
    Scene scene{false, true};
    scene.now += 5h;
    scene.decider.resumed(5h, scene.now);
    const Heartbeat first = scene.sent<Heartbeat>().at(0);
    scene.let_pass(39999ms);
    CHECK(scene.did<action::StopRanks>().empty());
    CHECK(scene.did<Lease>().size() == 1);

    SECTION("the daemon answers") {
        scene.decider.received(HeartbeatAck{first.sent_at}, scene.now);
        CHECK(scene.did<Lease>().back().end == (scene.now + 1ms).time_since_epoch().count());
    }
    SECTION("it does not") {
        scene.let_pass(1ms);
        CHECK(scene.did<action::StopRanks>().at(0).signal == SIGKILL);
    }
}

TEST_CASE("a round that is read after a suspension begins only with a new lease") {
    Scene scene{false, true};
    scene.decider.ranks_ended(0, scene.now);
    scene.now += 5h;
    scene.decider.resumed(5h, scene.now);
    scene.decider.received(Round{1}, scene.now);
    scene.decider.received(HeartbeatAck{0}, scene.now);
    CHECK(scene.did<Round>().size() == 1);
    scene.decider.received(HeartbeatAck{scene.sent<Heartbeat>().back().sent_at}, scene.now);
    CHECK(scene.did<Round>().size() == 2);
}

TEST_CASE("an agent that needs no fence runs on, and tells the daemon afterwards what it missed") {
    Scene scene{true, false};
    scene.let_pass(24h);
    CHECK(scene.did<Lease>().empty());
    CHECK(scene.did<action::StopRanks>().empty());
    scene.decider.ranks_ended(0, scene.now);
    CHECK(scene.sent<Ended>().empty());

    SECTION("the daemon returns") {
        scene.decider.connected({.standing = true}, scene.now);
        CHECK(scene.sent<Join>().back().resuming);
        CHECK(scene.sent<Ended>().size() == 1);
        scene.decider.received(Round{}, scene.now);
        CHECK(scene.did<Round>().size() == 1);
        scene.decider.received(Verdict{}, scene.now);
        CHECK(scene.exit_code() == 0);
    }
    SECTION("it never does") {
        scene.let_pass(10min);
        CHECK(scene.exit_code() == 125);
    }
}

TEST_CASE("an agent whose ranks succeeded waits for the verdict") {
    Scene scene{false, true};
    scene.decider.ranks_ended(0, scene.now);
    CHECK(scene.did<action::Exit>().empty());
    scene.decider.disconnected("connection closed", scene.now);
    CHECK(scene.exit_code() == 125);
}

TEST_CASE("an agent that loses the daemon while stopping exits with what it last heard") {
    Scene scene{false, true};
    scene.decider.received(Stop{0, SIGTERM, false, {42, "rank 9 failed"}}, scene.now);
    scene.decider.disconnected("connection closed", scene.now);
    CHECK(scene.did<action::StopRanks>().size() == 1);
    scene.decider.ranks_ended(0, scene.now);
    CHECK(scene.exit_code() == 42);
}

TEST_CASE("an agent that cannot run ranks takes part in no later attempt") {
    Scene scene{true, true};
    scene.decider.fault({125, "the keeper was killed"}, scene.now);
    scene.decider.ranks_ended(1, scene.now);

    SECTION("it is given a round") { scene.decider.received(Round{.attempt = 1}, scene.now); }
    SECTION("it is dismissed") {
        scene.decider.received(Dismissed{"it was silent"}, scene.now);
        CHECK(scene.did<action::Exit>().at(0).verdict.reason == "the keeper was killed");
    }
    CHECK(scene.did<Round>().size() == 1);
}

TEST_CASE("a killed rank is reported only once it is clear that its whole node is not being killed") {
    Scene scene{true, true};
    scene.decider.received(HeartbeatAck{scene.now.time_since_epoch().count(), true}, scene.now);
    scene.decider.rank_failed({.signal = SIGKILL}, scene.now);
    scene.decider.ranks_ended(0, scene.now);
    scene.let_pass(999ms);
    CHECK(scene.sent<RankFailed>().empty());
    CHECK(scene.sent<Ended>().empty());
    scene.let_pass(1ms);
    CHECK(scene.sent<RankFailed>().at(0).dying_for == 1s);
    CHECK(scene.sent<Ended>().size() == 1);
}

TEST_CASE("a job that cannot outlive a node hears of a killed rank at once") {
    Scene scene{true, true};
    scene.decider.rank_failed({.signal = SIGKILL}, scene.now);
    CHECK(scene.sent<RankFailed>().size() == 1);
}

TEST_CASE("the wait for a daemon that takes calls and answers none has an end") {
    Scene scene{true, false};
    scene.decider.ranks_ended(0, scene.now);
    for (int call = 0; call < 16; ++call) {
        CHECK(scene.did<action::Exit>().empty());
        scene.let_pass(40s);
        scene.decider.connected({.standing = true}, scene.now);
    }
    CHECK(scene.exit_code() == 125);
}

TEST_CASE("an agent waits for a delayed order until --join-timeout, and gives the daemon's reason") {
    Scene scene{true, false};
    scene.decider.ranks_ended(0, scene.now);
    for (int beat = 0; beat < 60; ++beat) {
        CHECK(scene.did<action::Exit>().empty());
        scene.decider.received(Delayed{"the disk is full"}, scene.now);
        scene.let_pass(10s);
    }
    CHECK(contains(scene.did<action::Exit>().at(0).verdict.reason, "the disk is full"));
    CHECK(scene.did<action::Dial>().size() == 1);
}

TEST_CASE("a round that crosses a stop signal starts no ranks") {
    Scene scene{false, true};
    scene.decider.ranks_ended(0, scene.now);
    scene.decider.stop_requested({SIGINT}, scene.now);
    scene.decider.received(Round{.attempt = 1}, scene.now);
    scene.decider.received(Stop{1, SIGINT}, scene.now);
    CHECK(scene.did<Round>().size() == 1);
    CHECK(scene.sent<Ended>().back().attempt == 1);
}

TEST_CASE("a scheduler's signal is passed on only if the scheduler has not delivered it") {
    const TimePoint start = TimePoint{} + 1h;
    SignalRelay relay;
    relay.request({SIGUSR1}, true, start);
    CHECK(relay.take_due(start).empty());

    SECTION("the keeper gets it too") {
        relay.witnessed(SIGUSR1, start + 1ms);
        CHECK_FALSE(relay.take_due(start + 1ms).at(0).needed);
        relay.request({SIGUSR1}, false, start + 2ms);
        CHECK(relay.take_due(start + 2ms).at(0).needed);
    }
    SECTION("it does not") { CHECK(relay.take_due(relay.next_deadline()).at(0).needed); }
}
