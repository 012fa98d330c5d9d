#include "tests/support/job_disk.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

using namespace dlaunch;

namespace {

/// An elastic job whose two nodes run.
struct FencingScene : JobScene {
    FencingScene() : JobScene{true} {
        for (const char* host : {"n1", "n2"}) {
            Join join = join_from(host, 2);
            join.recovery.least_members = 1;
            add(join);
        }
        prepare();
    }

    /// Only the first node is heard.
    void wait(Duration time) {
        from(0, Heartbeat{});
        pass(time);
    }

    bool next_attempt_began() { return sent<OpenStore>(0).back().attempt > 0; }
};

}  // namespace

TEST_CASE("the attempt after a silent node's begins only when its keeper has had time to kill") {
    FencingScene scene;
    for (int step = 0; step < 3; ++step) scene.wait(10s);
    scene.from(0, Ended{0, 1});

    SECTION("in the same daemon") {}
    SECTION("in a daemon that was restarted just then") {
        JobDisk disk;
        disk.save(scene.job);
        static_cast<void>(scene.next_attempt_began());
        scene.job = disk.restore(scene.now);
        Join join = join_from("n1", 2);
        join.resuming = true;
        scene.job.join(0, join, route_from("n1"), scene.now);
    }
    scene.wait(1999ms);
    CHECK_FALSE(scene.next_attempt_began());
    scene.wait(1ms);
    CHECK(scene.next_attempt_began());
}

TEST_CASE("a node whose keeper has closed its link is replaced at once") {
    FencingScene scene;
    scene.job.link_closed(1, true, scene.now);
    scene.from(0, Ended{0, 1});
    CHECK(scene.next_attempt_began());
}

TEST_CASE("a job says that it waits for a node whose link has broken") {
    FencingScene scene;
    scene.job.link_closed(1, false, scene.now);
    scene.wait(2s);
    CHECK(contains(scene.sent<Note>(0).at(0).text, "the connection to n2 broke"));
}
