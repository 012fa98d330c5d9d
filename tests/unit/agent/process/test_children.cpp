#include <sys/wait.h>
#include <unistd.h>

#include "agent/process/children.hpp"
#include "common/os/readiness.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("one call kills a deep tree of sessions, without waiting for a generation to be handed down") {
    Pipe alive = make_pipe();
    Pipe release = make_pipe();
    const pid_t child = ::fork();
    if (child == 0) {
        release.write.reset();
        int depth = 0;
        while (::setsid() > 0 && depth < 50 && ::fork() == 0) ++depth;
        char byte = 'x';
        if (depth == 50 && ::write(alive.write.get(), &byte, 1) != 1) ::_exit(1);
        ::_exit(static_cast<int>(::read(release.read.get(), &byte, 1)));  // Should the test fail, they end with it.
    }
    REQUIRE(child > 0);
    alive.write.reset();
    REQUIRE(read_all(alive.read.get(), 1) == "x");

    signal_trees({child}, SIGKILL);

    // The pipe closes with the last of them.
    CHECK(becomes_ready(alive.read.get(), POLLIN, Clock::now() + 180s));
    release.write.reset();
    CHECK(::waitpid(child, nullptr, 0) == child);
}
