#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

using namespace dlaunch;

namespace {

/// Has that many nodes of a job of --nnodes 1:3 join, and lets the last call pass.
void gather_elastic(JobScene& scene, int nodes) {
    for (int node = 1; node <= nodes; ++node) {
        Join join = join_from(fmt::format("n{}", node), 3);
        join.recovery.least_members = 1;
        scene.add(join);
    }
    scene.pass(3s);
}

}  // namespace

TEST_CASE("the job's settings are the first node's, whoever joins first") {
    JobScene scene;
    for (const int node_rank : {1, 0}) {
        Join join = join_from(fmt::format("n{}", node_rank + 1), 2, node_rank);
        join.max_restarts = 5 + node_rank;
        scene.add(join);
    }
    CHECK(scene.job.settings().max_restarts == 5);
}

TEST_CASE("without a hosted store, ranks start only once the first node has freed the port") {
    JobScene scene;
    for (const char* host : {"n1", "n2"}) {
        Join join = join_from(host, 2);
        join.hosted_store = false;
        scene.add(join);
    }
    scene.prepare();
    CHECK(scene.sent<FreePort>(0).size() == 1);
    scene.from(1, PortFreed{0});
    scene.from(0, PortFreed{1});
    CHECK(scene.sent<Round>(1).empty());
    scene.from(0, PortFreed{0});
    CHECK(scene.sent<Round>(1).size() == 1);
}

TEST_CASE("a job grows at the last call, and that spends no restart") {
    JobScene scene;
    gather_elastic(scene, 1);
    scene.prepare();
    Join late = join_from("n2", 3);
    late.recovery.least_members = 1;
    scene.add(late);
    scene.pass(2999ms);
    CHECK(scene.sent<Stop>(0).empty());
    scene.pass(1ms);
    CHECK(scene.sent<Stop>(0).at(0).likely.reason == "n2 joined");
    scene.from(0, RankFailed{.exit_code = 1});
    scene.from(0, Ended{});
    scene.prepare(1);
    CHECK(scene.sent<Round>(1).at(0).placement.nodes == 2);
    CHECK(scene.sent<Round>(1).at(0).restarts == 0);
}

TEST_CASE("a later round whose first node cannot be reached is tried again, for two leases") {
    JobScene scene;
    gather_elastic(scene, 3);
    scene.prepare();
    scene.job.link_closed(2, true, scene.now);
    scene.from_all(Ended{0, 1});
    const auto fail_probing = [&](int attempt) {
        scene.from_all(StoreOpened{attempt, 1234});
        scene.from_all(Probed{attempt, 0, {"dropped"}});
    };
    for (int attempt = 1; attempt <= 60; ++attempt) {
        fail_probing(attempt);
        REQUIRE_FALSE(scene.job.verdict());
        scene.from_all(Heartbeat{});
        scene.pass(1s);
    }
    fail_probing(61);
    CHECK(mentions(scene.sent<Verdict>(0).at(0).reason, "not every node can reach the store on n1"));
}

TEST_CASE("a query is answered at its deadline with every rank, also those of a node that is silent") {
    JobScene scene;
    scene.start_two();
    const LinkId asker = 9;
    scene.job.answer(asker, Query{7}, scene.now);
    scene.from(1, RankStatus{.id = scene.sent<Inquire>(1).at(0).id, .ranks = {{.pid = 42}}});
    CHECK(scene.sent<RankStatus>(asker).empty());
    scene.pass(3s);
    const RankStatus status = scene.sent<RankStatus>(asker).at(0);
    CHECK(status.id == 7);
    CHECK(status.state == "running");
    CHECK(status.ranks.at(0).host == "n1");
    CHECK(status.ranks.at(1).pid == 42);
}

TEST_CASE("a hang ends the attempt only if it is still there when the stacks have come") {
    JobScene scene;
    scene.start_two();
    scene.from_all(Symptoms{.hung = true});
    const bool recovers = GENERATE(false, true);
    if (recovers) scene.from(1, Symptoms{});
    scene.from_all(RankStatus{.id = scene.sent<Inquire>(0).at(0).id});
    CHECK(scene.sent<Stop>(0).empty() == recovers);
    scene.from_all(Ended{});
    CHECK(scene.sent<Verdict>(0).at(0).exit_code == (recovers ? 0 : 124));
}
