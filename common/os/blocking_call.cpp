#include "common/os/blocking_call.hpp"

#include <exception>
#include <system_error>
#include <thread>

#include "common/os/signals.hpp"

namespace dlaunch {

void BlockingCall::run(Callback work, Callback done) {
    const auto thrown = std::make_shared<std::exception_ptr>();
    const ThreadCallback& finished = done_.emplace(loop_, [this, thrown, done = std::move(done)] {
        done_.reset();
        if (*thrown) std::rethrow_exception(*thrown);
        done();
    });
    const auto call = std::make_shared<Callback>([work = std::move(work), thrown, post = finished.poster()] {
        try {
            work();
        } catch (...) {
            *thrown = std::current_exception();
        }
        post();
    });
    try {
        const AllSignalsBlocked for_the_thread;
        std::thread{[call] { (*call)(); }}.detach();
    } catch (const std::system_error&) {
        (*call)();  // At the limit on processes, a call that may block is better than a job that fails.
    }
}

}  // namespace dlaunch
