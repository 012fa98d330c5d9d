#include "common/suspension_watch.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("a process that is late for its alarm was suspended since its last event") {
    const TimePoint began = TimePoint{} + 1h;
    SuspensionWatch watch;
    REQUIRE(watch.alarm_for(began + 10min, 30s, began) == began + 10s);
    CHECK(watch.woke(began + 4s) == 0s);
    CHECK(watch.alarm_for(began + 20min, 30s, began + 4s) == began + 10s);

    SECTION("a busy machine is no suspension") { CHECK(watch.woke(began + 11s) == 0s); }
    SECTION("a suspension is told once") {
        CHECK(watch.woke(began + 5h) == 5h - 4s);
        CHECK(watch.woke(began + 5h) == 0s);
    }
    SECTION("nobody is late who has no deadline") {
        CHECK(watch.alarm_for(never, 30s, began + 4s) == never);
        CHECK(watch.woke(began + 5h) == 0s);
    }
    SECTION("nor for a deadline that had passed when it was set") {
        CHECK(watch.alarm_for(began - 1min, 30s, began + 4s) == began + 4s);
        CHECK(watch.woke(began + 4s) == 0s);
    }
}
