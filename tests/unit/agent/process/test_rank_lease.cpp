#include "agent/process/rank_lease.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("a lease is over at its end, unless the node was suspended") {
    using enum RankLease::State;
    const TimePoint began = TimePoint{} + 1h;
    RankLease lease;
    CHECK(lease.state(began) == valid);
    lease.renew(began + 30s, 30s, true);
    CHECK(lease.state(began + 29s) == valid);
    CHECK(lease.state(began + 30s) == over);

    SECTION("a suspension that ends just before the lease leaves time to renew it") {
        lease.suspended(began + 29s);
        CHECK(lease.next_change(began + 29s) == began + 30s);
        CHECK(lease.state(began + 30s) == held);
        CHECK(lease.next_change(began + 30s) == began + 59s);
        CHECK(lease.state(began + 59s) == over);
    }
    SECTION("only a lease from after the suspension lets the ranks run") {
        lease.suspended(began + 5h);
        lease.renew(began + 37s, 30s, true);
        CHECK(lease.state(began + 5h) == held);
        lease.renew(began + 5h + 30s, 30s, true);
        CHECK(lease.state(began + 5h) == valid);
        CHECK(lease.state(began + 5h + 30s) == over);
    }
    SECTION("nothing is held under a daemon that does not hang up") {
        lease.renew(began + 30s, 30s, false);
        lease.suspended(began + 29s);
        CHECK(lease.state(began + 30s) == over);
    }
    SECTION("the daemon's hang-up ends the hold") {
        lease.suspended(began + 5h);
        lease.revoke();
        CHECK(lease.state(began + 5h) == over);
    }
}
