#include <algorithm>
#include <csignal>

#include "rendezvousd/job/job.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

TEST_CASE("hosts are ordered by their numbers, in whatever order they arrive") {
    std::vector<std::pair<std::string, int>> arrivals{{"n10", 1}, {"n2", 4}, {"n9", 2}};
    const std::map<std::string, int> first_rank{{"n2", 0}, {"n9", 4}, {"n10", 6}};
    for (bool more = true; more; more = std::ranges::next_permutation(arrivals).found) {
        JobScene scene;
        for (const auto& [host, ranks] : arrivals) scene.add(join_from(host, 3, {}, ranks));
        scene.prepare();
        for (LinkId link = 0; link < 3; ++link) {
            const Round round = scene.sent<Round>(link).at(0);
            CHECK(round.placement.first_rank == first_rank.at(arrivals[link].first));
            CHECK(round.placement.world_size == 7);
            CHECK(round.master_address == "10.0.0.2");
            CHECK(round.ranks_per_node == "4,2,1");
        }
    }
}

TEST_CASE("tasks that are dealt round the nodes keep their ranks") {
    JobScene scene;
    for (int rank = 0; rank < 5; ++rank) {
        Join join = join_from(fmt::format("n{}", rank % 2 + 1), 5);
        join.agent = std::to_string(rank);
        join.task = Task{rank};
        scene.add(join);
    }
    scene.prepare();
    const Placement placement = scene.sent<Round>(3).at(0).placement;
    CHECK(std::vector{placement.first_rank, placement.node_rank, placement.first_local_rank, placement.local_world_size,
                      placement.nodes} == std::vector{3, 1, 1, 2, 2});
}

TEST_CASE("no rank starts until every node has reached the same address") {
    JobScene scene;
    Join first = join_from("n1", 2, 0);
    first.addresses = {"172.17.0.1", "10.0.0.1", "10.9.0.1"};
    scene.add(first);
    scene.add(join_from("n2", 2, 1));
    scene.from(0, StoreOpened{0, 1234});
    scene.from(0, Probed{0, 0, {""}});
    scene.from(1, Probed{0, 0, {"10.0.0.1:1234: dropped"}});
    REQUIRE(scene.sent<Probe>(1).back().addresses == Strings{"172.17.0.1", "10.9.0.1"});
    scene.from(0, Probed{0, 1, {"", ""}});
    CHECK(scene.sent<Round>(0).empty());

    SECTION("one works") {
        scene.from(1, Probed{0, 1, {"refused", ""}});
        CHECK(scene.sent<Round>(0).at(0).master_address == "10.9.0.1");
    }
    SECTION("none works") {
        scene.from(1, Probed{0, 1, {"refused", "dropped"}});
        CHECK(mentions(scene.sent<Verdict>(0).at(0).reason, "from n2 to 10.0.0.1:1234: dropped"));
    }
}

TEST_CASE("a rank that only lost its peer is not blamed, even if it exits first") {
    JobScene scene;
    scene.start_two();
    scene.from(0, RankFailed{.rank = 0, .exit_code = 1, .lost_peer = true});
    CHECK(scene.sent<Stop>(1).empty());

    SECTION("the culprit follows") {
        scene.from(1, RankFailed{.rank = 1, .exit_code = 42});
        scene.from_all(Ended{});
        CHECK(scene.sent<Verdict>(0).at(0).exit_code == 42);
    }
    SECTION("nobody follows") {
        scene.pass(3s);
        CHECK(scene.sent<Stop>(1).size() == 1);
        scene.from_all(Ended{});
        CHECK(scene.sent<Verdict>(1).at(0).exit_code == 1);
    }
}

TEST_CASE("a stop wins over a failure, is passed on once, and is never restarted") {
    JobScene scene;
    scene.start_two(5);
    scene.from(1, RankFailed{.rank = 1, .signal = SIGTERM});
    scene.from_all(StopRequest{.signal = SIGTERM, .host = "n1"});
    CHECK(scene.sent<Stop>(0).size() == 1);
    scene.from_all(Ended{});
    CHECK(mentions(scene.sent<Verdict>(0).at(0).reason, "stopped by SIGTERM"));
}

TEST_CASE("the next attempt waits for every node, and ignores news of the last") {
    JobScene scene;
    scene.start_two(1);
    scene.from(1, RankFailed{.exit_code = 3});
    scene.from(1, Ended{});
    scene.from(1, Ended{});
    CHECK(scene.sent<OpenStore>(0).size() == 1);
    scene.from(0, Ended{});
    scene.prepare(1);
    CHECK(scene.sent<Round>(1).at(1).restarts == 1);
    scene.from(1, RankFailed{.attempt = 0, .exit_code = 3});
    scene.from_all(Ended{1});
    CHECK(scene.sent<Verdict>(0).at(0).exit_code == 0);
}

TEST_CASE("a silent node is lost at its deadline and not before") {
    JobScene scene{GENERATE(false, true)};
    scene.start_two();
    for (int beat = 0; beat < 4; ++beat) {
        scene.pass(7499ms);
        scene.from(0, Heartbeat{});
    }
    CHECK(scene.sent<Stop>(0).empty());
    scene.pass(4ms);
    scene.from(0, Ended{});
    CHECK(mentions(scene.sent<Verdict>(0).at(0).reason, "lost node 1, n2"));
}

TEST_CASE("a standing daemon that hears nobody blames itself") {
    JobScene scene{true};
    scene.start_two();
    CHECK_FALSE(scene.sent<Round>(0).at(0).fenced);
    scene.job.link_closed(0, false, scene.now);
    scene.pass(1h);
    scene.add(join_from("n1", 2, 0));
    CHECK(scene.sent<Round>(2).size() == 1);
    scene.pass(10s);
    scene.from(1, Heartbeat{});
    scene.from_all(Ended{});
    CHECK(scene.sent<Verdict>(2).at(0).exit_code == 0);
}

TEST_CASE("numbers out of bounds cost only the agent that sent them") {
    JobScene scene;
    scene.add(join_from("n1", 2, 0));
    for (const Join& bad :
         {join_from("n2", 2, 2), join_from("n2", 2, -1), join_from("n2", 0), join_from("n2", 2, 1, 1 << 30)}) {
        scene.add(bad);
        CHECK(scene.sent<Verdict>(scene.links - 1).at(0).exit_code == 2);
    }
    CHECK_FALSE(scene.job.verdict());
}

TEST_CASE("a library is moved only if its own choice cannot work") {
    const auto stranded = [](const std::string& first, const std::string& second) {
        Member a = member_of(join_from("n1", 2), route_from("n1"));
        Member b = member_of(join_from("n2", 2), route_from("n2"));
        a.library_addresses = {first};
        b.library_addresses = {second};
        return !LibraryCheck{{&a, &b}}.stranded().empty();
    };
    CHECK_FALSE(stranded("10.1.0.1", "10.2.0.1"));
    CHECK_FALSE(stranded("", ""));
    CHECK(stranded("172.17.0.1", "172.17.0.1"));
    CHECK(stranded("10.1.0.1", "127.0.1.1"));
    CHECK(stranded("fe80::1", "fe80::2"));
    CHECK(stranded("10.1.0.1", "fd00::2"));
}

TEST_CASE("after a timeout, the ranks that still run are looked at before they are stopped") {
    JobScene scene;
    scene.start_two();
    scene.from(0, RankFailed{.rank = 0, .exit_code = 1, .lost_peer = true, .timed_out = true});
    scene.from(0, Ended{});
    scene.pass(3s);
    REQUIRE(scene.sent<Inquire>(1).size() == 1);
    CHECK(scene.sent<Stop>(1).empty());
    const int id = scene.sent<Inquire>(1).front().id;
    scene.from(0, RankStatus{id, {{.life = RankState::Life::exited, .exit_code = 1}}});

    std::string expected = "a wait for a peer timed out, and rank 1 (n2) did not answer";
    SECTION("its node answers") {
        scene.from(1, RankStatus{id, {{.life = RankState::Life::running, .pid = 7, .stack = "load (a.py:2)"}}});
        expected = "a wait for a peer timed out, and rank 1 (n2, pid 7) is in load (a.py:2)";
    }
    SECTION("its node is silent") { scene.pass(3s + hook_timeout + stack_timeout); }
    SECTION("it fails of its own error meanwhile") {
        scene.from(1, RankFailed{.rank = 1, .pid = 7, .exit_code = 9});
        expected = "rank 1 on n2 (node 1, pid 7) failed with exit code 9";
    }
    CHECK(scene.sent<Stop>(1).size() == 1);
    scene.from(1, Ended{});
    CHECK(scene.sent<Verdict>(0).at(0).reason.ends_with(expected));
}

TEST_CASE("agents must agree on the key of --store-tls, and a fault that hid the key is told first") {
    JobScene scene;
    Join first = join_from("n1", 2, 0);
    first.store_key_id = "one";
    scene.add(first);
    Join second = join_from("n2", 2, 1);
    std::string reason = "n1 (pid 0) has --store-tls but n2 (pid 0) has not";

    SECTION("it lacks the option") {}
    SECTION("it has another key") {
        second.store_key_id = "two";
        reason = "n1 (pid 0) and n2 (pid 0) have different keys";
    }
    SECTION("it has a fault") {
        reason = "cannot read the key";
        second.fault = Verdict{2, reason};
    }
    scene.add(second);
    for (const LinkId link : {0U, 1U}) CHECK(mentions(scene.sent<Verdict>(link).at(0).reason, reason));
}
