#include "rendezvousd/server/held_messages.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/job/eviction_scene.hpp"

using namespace dlaunch;

namespace {

InterventionReply intervene(EvictionScene& scene, std::optional<std::string> evict = {}) {
    constexpr LinkId asker = 1000;
    scene.job.answer(asker, {.intervention = Intervention{std::move(evict), "login"}}, scene.now);
    scene.obey();
    const RankStatus answer = scene.sent<RankStatus>(asker).back();
    CHECK_FALSE(needs_no_save(answer));
    return answer.intervention.value_or(InterventionReply{});
}

}  // namespace

TEST_CASE("a restart by hand spends none, and is refused while the job does not run") {
    EvictionScene scene{2, {}, 0};
    CHECK(intervene(scene).accepted);
    CHECK(scene.attempt == 1);
    CHECK(scene.job.progress().restarts == 0);
    scene.job.stop({.signal = 15}, scene.now);
    CHECK(intervene(scene).text == "it is ending");
    CHECK(intervene(scene).text == "it has ended");
}

TEST_CASE("a node is evicted by hand under any of its names, and for good") {
    for (const char* name : {"n2", "N2.example.org", "1"}) {
        EvictionScene scene{2, {.spares = 1}, 0};
        CHECK(intervene(scene, name).text == "evicting n2");
        CHECK(scene.running() == "n1 n3");
        scene.restart_daemon();
        CHECK(intervene(scene, "n2").text == "n2 is evicted already");
        CHECK(intervene(scene, "n1").text.starts_with("no spare can take the place of n1"));
        CHECK(intervene(scene, "n9").text.starts_with("it has no node 'n9'; its hosts are n1, n3"));
        scene.lose("n1");
        CHECK(scene.job.verdict().value_or(Verdict{}).exit_code == 125);
        CHECK(scene.evicted_in_the_end().at(0).reason == "by `dlaunchctl evict` on login");
    }
}

TEST_CASE("evicting a spare leaves the ranks alone") {
    EvictionScene scene{2, {.spares = 2}, 0};
    CHECK(intervene(scene, "n3").accepted);
    CHECK(scene.attempt == 0);
    scene.lose("n1");
    CHECK(scene.running() == "n4 n2");
}

TEST_CASE("an eviction by hand does not excuse a failure that came before it") {
    EvictionScene scene{2, {.spares = 1}, 1};
    scene.from(0, RankFailed{.exit_code = 1});
    CHECK(intervene(scene, "n1").accepted);
    CHECK(scene.running() == "n3 n2");
    CHECK(scene.job.progress().restarts == 1);
}
