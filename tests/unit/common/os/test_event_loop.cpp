#include <fcntl.h>

#include <optional>

#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

/// Runs until each callback that is due has had several chances.
void run_turns(EventLoop& loop) {
    Timer timer{loop};
    for (int turn = 0; turn < 4; ++turn) {
        timer.soon([&] { loop.stop(); });
        loop.run();
    }
}

}  // namespace

TEST_CASE("a watch calls back once for each request, and on a regular file too") {
    EventLoop loop;
    const Pipe pipe = make_pipe();
    const UniqueFd file{::open("/proc/self/exe", O_RDONLY | O_CLOEXEC)};
    write_all(pipe.write.get(), "x");
    for (const int fd : {pipe.read.get(), file.get()}) {
        Watch watch{loop, fd};
        int calls = 0;
        for (const int expected : {1, 2}) {
            watch.when_readable([&] { ++calls; });
            run_turns(loop);
            CHECK(calls == expected);
        }
    }
}

TEST_CASE("nothing runs for a watch or a timer that was destroyed after it had become due") {
    EventLoop loop;
    const auto [left, right] = make_socket_pair();
    write_all(left.get(), "x");
    write_all(right.get(), "x");
    std::optional<Watch> first{std::in_place, loop, left.get()};
    std::optional<Watch> second{std::in_place, loop, right.get()};
    std::optional<Timer> timer{std::in_place, loop};
    int calls = 0;
    const Callback destroy_all = [&] {
        ++calls;
        first.reset();
        second.reset();
        timer.reset();
    };
    for (Watch* watch : {&*first, &*second}) {
        watch->when_readable(destroy_all);
        watch->when_writable(destroy_all);
    }
    timer->soon(destroy_all);
    run_turns(loop);
    CHECK(calls == 1);
}

TEST_CASE("a timer that keeps setting itself starves neither a descriptor nor another timer") {
    EventLoop loop;
    const Pipe pipe = make_pipe();
    Watch watch{loop, pipe.read.get()};
    Timer busy{loop};
    Timer other{loop};
    const Callback again = [&] { busy.soon(again); };
    again();
    other.after(1ms, [&] { write_all(pipe.write.get(), "x"); });
    watch.when_readable([&] { loop.stop(); });
    loop.run();
    CHECK(busy.pending());
    CHECK_FALSE(other.pending());
}
