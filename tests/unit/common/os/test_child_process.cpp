#include "common/os/child_process.hpp"
#include "common/os/signals.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("A new child process does not hide the end of an earlier one") {
    const AllSignalsBlocked blocked;
    REQUIRE(::raise(SIGCHLD) == 0);
    const ChildProcess child{{.words = {"/bin/sleep", "600"}}};
    CHECK(pending_signal({SIGCHLD}).has_value());
}
