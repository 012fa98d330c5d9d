#include "common/os/blocking_call.hpp"

#include <exception>

#include "common/os/thread.hpp"

namespace dlaunch {

void BlockingCall::run(Callback work, Callback done) {
    const auto thrown = std::make_shared<std::exception_ptr>();
    const ThreadCallback& finished = done_.emplace(loop_, [this, thrown, done = std::move(done)] {
        done_.reset();
        if (*thrown) std::rethrow_exception(*thrown);
        done();
    });
    auto catching = [work = std::move(work), thrown] {
        try {
            work();
        } catch (...) {
            *thrown = std::current_exception();
        }
    };
    run_detached(std::move(catching), finished.poster());
}

}  // namespace dlaunch
