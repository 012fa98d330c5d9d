#include <future>

#include "common/os/await.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

/// Stops the loop as the coroutine's locals go, whether it ended or was cancelled.
std::shared_ptr<void> stop_on_exit(EventLoop& loop) {
    return {nullptr, [&loop](void*) { loop.stop(); }};
}

Async<> count_notifications(EventLoop& loop, Notification& notification, int& count) {
    const auto stopper = stop_on_exit(loop);
    loop.stop();
    while (co_await notification.wait()) ++count;
}

Async<> cancel_self(EventLoop& loop, Coroutine& self, bool& went_on) {
    const auto stopper = stop_on_exit(loop);
    self.cancel();
    co_await sleep_until(loop, Clock::now());
    went_on = true;
}

Async<> fail_at_once() {
    reject_input("on purpose");
    co_return;
}

}  // namespace

TEST_CASE("a cancelled coroutine does not go on, even if what it waited for has already happened") {
    const bool notified_first = GENERATE(false, true);
    EventLoop loop;
    Notification notification{loop};
    int count = 0;
    Coroutine coroutine{loop};
    coroutine.start(count_notifications(loop, notification, count));
    loop.run();
    REQUIRE(coroutine.running());

    Timer canceller{loop};
    canceller.soon([&] {
        if (notified_first) notification.notify();
        coroutine.cancel();
    });
    loop.run();
    CHECK(count == 0);
    CHECK_FALSE(coroutine.running());
}

TEST_CASE("a coroutine that cancels itself ends at its next wait, and nothing leaves the loop") {
    EventLoop loop;
    bool went_on = false;
    Coroutine coroutine{loop};
    coroutine.start(cancel_self(loop, coroutine, went_on));
    loop.run();
    Timer later{loop};
    later.after(1ms, [&] { loop.stop(); });
    CHECK_NOTHROW(loop.run());
    CHECK_FALSE(went_on);
}

TEST_CASE("what a coroutine or a blocking call throws leaves the loop") {
    EventLoop loop;
    Coroutine coroutine{loop};
    BlockingCall call{loop};
    if (GENERATE(false, true)) {
        coroutine.start(fail_at_once());
    } else {
        call.start([] { reject_input("on purpose"); }, [&] { loop.stop(); });
    }
    CHECK(failure_of([&] { loop.run(); }) == "on purpose");
}

TEST_CASE("the loop runs while a call blocks, and then gets its result") {
    EventLoop loop;
    std::promise<int> answer;
    int result = 0;
    BlockingCall call{loop};
    call.start([awaited = answer.get_future().share()] { return awaited.get(); },
               [&](int value) {
                   result = value;
                   loop.stop();
               });
    Timer timer{loop};
    timer.soon([&] { answer.set_value(7); });
    loop.run();
    CHECK(result == 7);
    CHECK_FALSE(call.pending());
}

TEST_CASE("a call that still blocks holds up neither its owner's end nor the loop's") {
    std::promise<void> release;
    auto marker = std::make_shared<std::promise<void>>();
    const std::future<void> work_destroyed = marker->get_future();
    bool called_back = false;
    {
        EventLoop loop;
        BlockingCall call{loop};
        call.start([awaited = release.get_future().share(), marker = std::move(marker)] { awaited.wait(); },
                   [&] { called_back = true; });
    }
    release.set_value();
    work_destroyed.wait();
    CHECK_FALSE(called_back);
}
