#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/job/eviction_scene.hpp"

using namespace dlaunch;

namespace {

constexpr const char* ecc_error = "RuntimeError: CUDA error: uncorrectable ECC error encountered";

}  // namespace

TEST_CASE("a node gives way to a spare at its second failure, and the verdict has the evidence") {
    EvictionScene scene{2, {.spares = 1, .max_node_failures = 2}};
    scene.fail(1);
    CHECK(scene.running() == "n1 n2");
    SECTION("under one daemon") { scene.fail(1); }
    SECTION("across restarts of the daemon") {
        scene.restart_daemon();
        scene.fail(1);
        scene.restart_daemon();
    }
    CHECK(scene.running() == "n1 n3");
    CHECK(scene.job.progress().restarts == 2);
    CHECK(scene.sent<Standby>(scene.link_of.at("n2")).back().evicted);

    const std::vector<Eviction> evicted = scene.evicted_in_the_end();
    REQUIRE(evicted.size() == 1);
    CHECK(evicted[0].host == "n2");
    REQUIRE(evicted[0].evidence.size() == 2);
    CHECK(evicted[0].evidence[1] ==
          "attempt 1: rank 1 on n2 (node 1, pid 0) failed with exit code 1: ValueError: boom");
    CHECK(scene.sent<Verdict>(scene.link_of.at("n2")).back().exit_code == 0);
}

TEST_CASE("no node is evicted without room, or with a limit of 0") {
    for (const Recovery& recovery : {Recovery{.max_node_failures = 2}, Recovery{.spares = 1}}) {
        EvictionScene scene{2, recovery, 3};
        for (int failure = 0; failure < 4; ++failure) scene.fail(1, ecc_error);
        CHECK(scene.running() == "n1 n2");
        CHECK(scene.attempt == 3);
        CHECK(scene.job.verdict().value_or(Verdict{}).exit_code == 1);
        CHECK(scene.evicted_in_the_end().empty());
    }
}

TEST_CASE("a bug that follows its rank evicts no second node, and the first is taken back") {
    SECTION("with spares, however late it strikes") {
        EvictionScene scene{2, {.spares = 2, .max_node_failures = 2}};
        scene.fail(1);
        scene.fail(1);
        scene.wait(1h);
        for (int failure = 0; failure < 6; ++failure) scene.fail(1);
        CHECK(scene.running() == "n1 n3");
        CHECK(scene.evicted_in_the_end().empty());
    }
    SECTION("in an elastic job, which grows again") {
        EvictionScene scene{3, {.least_members = 1, .max_node_failures = 2}};
        scene.fail(0);
        scene.fail(0);
        CHECK(scene.running() == "n2 n3");
        for (int failure = 0; failure < 6; ++failure) scene.fail(0);
        CHECK(scene.running() == "n2 n3 n1");
    }
    SECTION("a bug of all ranks strikes anywhere") {
        EvictionScene scene{3, {.least_members = 1, .max_node_failures = 2}};
        for (const int rank : {1, 1, 0, 0, 0}) scene.fail(rank);
        CHECK(scene.running() == "n1 n3 n2");
    }
}

TEST_CASE("a second bad node is evicted too, if it fails differently or much later") {
    EvictionScene scene{2, {.spares = 2, .max_node_failures = 1}};
    scene.fail(1);
    SECTION("differently") { scene.fail(0, "OSError: no disk"); }
    SECTION("later") {
        scene.wait(1h);
        scene.fail(0);
    }
    CHECK(scene.running() == "n4 n3");
    CHECK(scene.evicted_in_the_end().size() == 2);
}

TEST_CASE("a failure of ranks on several nodes, or of one that lost its peer, counts against no node") {
    EvictionScene scene{2, {.spares = 1, .max_node_failures = 1}};
    SECTION("several") {
        scene.from(0, RankFailed{.rank = 0, .exit_code = 1});
        scene.from(1, RankFailed{.rank = 1, .exit_code = 1});
    }
    SECTION("a lost peer") { scene.from(1, RankFailed{.rank = 1, .exit_code = 1, .lost_peer = true}); }
    scene.wait(5s);
    CHECK(scene.attempt == 1);
    CHECK(scene.running() == "n1 n2");
}

TEST_CASE("a fatal GPU error evicts its node at once and for good, and costs no restart") {
    EvictionScene scene{2, {.spares = 2, .max_node_failures = 2}, 0};
    scene.fail(0, ecc_error);
    CHECK(scene.running() == "n3 n2");
    SECTION("unless it follows the rank") {
        scene.fail(0, ecc_error);
        CHECK(scene.job.verdict().value_or(Verdict{}).exit_code == 1);
    }
    SECTION("even if the job ends for want of it") {
        scene.lose("n4");
        scene.lose("n2");
        CHECK(scene.job.verdict().value_or(Verdict{}).exit_code == 125);
    }
    const std::vector<Eviction> evicted = scene.evicted_in_the_end();
    REQUIRE(evicted.size() == 1);
    CHECK(evicted[0].cause == Eviction::Cause::gpu_error);
}

TEST_CASE("an evicted node does not come back as a newcomer, unless the job cannot go on without it") {
    EvictionScene scene{2, {.least_members = 1, .max_node_failures = 1}};
    scene.fail(1);
    scene.lose("n2");
    scene.call("n2", "another agent");
    scene.wait(10s);
    CHECK(scene.attempt == 1);
    CHECK(scene.running() == "n1");
    scene.lose("n1");
    CHECK(scene.running() == "n2");
    CHECK(scene.evicted_in_the_end().empty());
}

TEST_CASE("a node that keeps leaving and joining restarts the job only so often") {
    EvictionScene scene{2, {.least_members = 1, .max_node_failures = 2}};
    scene.lose("n2");
    bool gets_ranks = true;
    SECTION("once it has ranks") { gets_ranks = true; }
    SECTION("while the others stop for it") { gets_ranks = false; }
    for (int life = 0; life < 10; ++life) {
        scene.call("n2", std::to_string(life));
        scene.pass({});
        if (gets_ranks) scene.obey();
        scene.lose("n2");
    }
    CHECK(scene.attempt == (gets_ranks ? 3 : 2));
    CHECK(scene.job.progress().restarts == 0);
    CHECK(scene.evicted_in_the_end().size() == 1);
}

TEST_CASE("a node that has reached its limit by leaving may still come back as a spare") {
    EvictionScene scene{2, {.spares = 1, .max_node_failures = 2}};
    scene.fail(1);
    scene.lose("n2");
    scene.call("n2", "another agent");
    CHECK_FALSE(scene.sent<Standby>(scene.link_of.at("n2")).back().evicted);
}

TEST_CASE("the evidence against many nodes fits a verdict") {
    NodeFailures failures;
    for (int node = 0; node < 1000; ++node) {
        const NodeName name{fmt::format("node{}", node)};
        failures.count(name, {.evidence = std::string(5000, 'x')});
        if (node < most_evictions) failures.note_eviction(name, Eviction::Cause::failures, "it failed");
    }
    CHECK(failures.record().suspects.size() == 128);
    const Verdict verdict{.evicted = failures.evictions()};
    CHECK(std::ssize(verdict.evicted) == most_evictions);
    CHECK(verdict.evicted.back().evidence.size() == 1);
    CHECK(encode_job(verdict).size() < 8192);
}

TEST_CASE("a node that is preempted after hours of work is welcome again, however often") {
    EvictionScene scene{2, {.least_members = 1, .max_node_failures = 2}};
    for (int life = 0; life < 4; ++life) {
        scene.wait(1h);
        scene.lose("n2");
        scene.call("n2", std::to_string(life));
        scene.wait(10s);
        CHECK(scene.running() == "n1 n2");
    }
}

TEST_CASE("a bug is known again by its type of exception, whatever the message") {
    EvictionScene scene{3, {.least_members = 1, .max_node_failures = 2}};
    for (const char letter : std::string_view{"abcdefg"})
        scene.fail(0, fmt::format("FileNotFoundError: /tmp/{}", letter));
    CHECK(scene.running() == "n2 n3 n1");
}

TEST_CASE("an evicted node is taken back if its spare goes before the next round") {
    EvictionScene scene{1, {.spares = 1, .max_node_failures = 3}};
    for (int failure = 0; failure < 2; ++failure) scene.fail(0);
    scene.from(0, RankFailed{.attempt = 2, .exit_code = 1, .evidence = {.exception = "ValueError: boom"}});
    scene.from(0, Ended{2});
    scene.lose("n2");
    scene.wait(1min);
    CHECK(scene.running() == "n1");
}
