#include "launcher/fan_out/agent_roll_call.hpp"
#include "rendezvousd/diagnosis/back_off.hpp"
#include "rendezvousd/job/job_settings.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Numbers = std::vector<int>;

TEST_CASE("a spare takes the lost node's place, and survivors keep their order") {
    CHECK(choose_round_members({0, {}, 2}, {7, 8}, {3, 3}) == Numbers{0, 7, 2});
    CHECK(choose_round_members({{}, 1, {}, 3}, {7}, {1, 4}) == Numbers{7, 1, 3});
    CHECK(choose_round_members({0, 1}, {7, 8, 9}, {1, 4}) == Numbers{0, 1, 7, 8});
    CHECK(choose_round_members({0, {}, 2, 3}, {}, {2, 4, 2}) == Numbers{0, 2});
    CHECK(choose_round_members({0, {}, 2, 3}, {}, {3, 4, 2}).empty());
}

TEST_CASE("only a program that keeps failing at once, on more than one rank, backs off") {
    BackOff back_off;
    CHECK(back_off.after(1s, "boom", {0}, 8) == 0ms);
    CHECK(back_off.after(1s, "boom", {0}, 8) == 0ms);
    CHECK(back_off.after(1s, "boom", {3}, 8) == 500ms);
    CHECK(back_off.after(1s, "boom", {3}, 8) == 1s);

    SECTION("the pause has a limit") {
        for (int attempt = 0; attempt < 100; ++attempt) static_cast<void>(back_off.after(1s, "boom", {3}, 8));
        CHECK(back_off.after(1s, "boom", {3}, 8) == 30s);
    }
    SECTION("another error") { CHECK(back_off.after(1s, "bang", {0, 1}, 8) == 0ms); }
    SECTION("an attempt that got going") { CHECK(back_off.after(1h, "boom", {0, 1}, 8) == 0ms); }
    SECTION("a kill from outside") { CHECK(back_off.after(1s, "", {}, 8) == 0ms); }
}

TEST_CASE("a launcher does without as many agents as it has spares, and takes them back") {
    AgentRollCall fixed{2, 2, {}};
    CHECK(fixed.arrive(0, false));
    CHECK_FALSE(fixed.arrive(0, true));
    CHECK_FALSE(fixed.can_do_without({1}));

    AgentRollCall spared{3, 2, {.spares = 1}};
    CHECK(spared.arrive(0, false));
    CHECK(spared.can_do_without({1}));
    SECTION("too few are left to start") { CHECK_FALSE(spared.can_do_without({2})); }
    SECTION("after the deadline, it does not count on one that has not come") {
        spared.deadline_passed();
        CHECK_FALSE(spared.can_do_without({1}));
    }
    SECTION("once it runs, the daemon decides") {
        CHECK(spared.arrive(2, false));
        spared.job_started();
        CHECK(spared.can_do_without({2}));
        CHECK(spared.arrive(2, true));
        CHECK_FALSE(spared.can_do_without({0, 2}));
    }
}
