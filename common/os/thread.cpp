#include "common/os/thread.hpp"

#include <atomic>
#include <future>
#include <memory>

#include "common/failure.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {

namespace {

std::atomic<int>& detached_work_count() {
    static std::atomic<int> count = 0;
    return count;
}

}  // namespace

std::thread start_thread(std::string_view purpose, std::function<void()> body) {
    try {
        const AllSignalsBlocked for_the_thread;
        return std::thread{std::move(body)};
    } catch (const std::system_error& error) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("cannot start a thread to {} on {}: {}; see `ulimit -u` and the cgroup's pids.max",
                                  purpose, this_host(), error.code().message())};
    }
}

void start_detached(std::string_view purpose, std::function<void()> body) {
    std::thread thread = start_thread(purpose, [body = std::move(body)] {
        body();
        --detached_work_count();
    });
    ++detached_work_count();
    thread.detach();
}

void run_detached(std::function<void()> work, std::function<void()> then) {
    const auto call = std::make_shared<std::function<void()>>([work = std::move(work), then = std::move(then)] {
        work();
        --detached_work_count();
        then();
    });
    ++detached_work_count();
    try {
        start_thread("wait", [call] { (*call)(); }).detach();
    } catch (const Failure&) {
        (*call)();  // A call that may block is better than a job that fails.
    }
}

void run_within(Duration timeout, std::function<void()> work) {
    const auto done = std::make_shared<std::promise<void>>();
    const std::future<void> finished = done->get_future();
    run_detached(std::move(work), [done] { done->set_value(); });
    finished.wait_for(timeout);
}

bool has_detached_work() { return detached_work_count() > 0; }

}  // namespace dlaunch
