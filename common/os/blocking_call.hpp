#pragma once

#include <optional>
#include <type_traits>

#include "common/os/thread_callback.hpp"

namespace dlaunch {

/// Runs something that can block, such as a name lookup or a file on a network disk, on a thread of its own.
///
/// Such a call cannot be recalled, so its thread is never waited for and may outlive this object. The work must
/// therefore own all that it touches.
class BlockingCall {
public:
    explicit BlockingCall(EventLoop& loop) : loop_{loop} {}

    /// `done` gets the work's result on the loop, and may destroy this object. If the work throws, the exception is
    /// thrown on the loop instead. The result of a call that is still under way is dropped.
    template <class Work, class Done>
    void start(Work work, Done done) {
        using Result = std::invoke_result_t<Work&>;
        if constexpr (std::is_void_v<Result>) {
            run(std::move(work), std::move(done));
        } else {
            const auto result = std::make_shared<std::unique_ptr<Result>>();
            run([work = std::move(work), result]() mutable { *result = std::make_unique<Result>(work()); },
                [done = std::move(done), result]() mutable { done(std::move(**result)); });
        }
    }

    /// Drops the result.
    void cancel() { done_.reset(); }
    [[nodiscard]] bool pending() const { return done_.has_value(); }

private:
    void run(Callback work, Callback done);

    EventLoop& loop_;
    std::optional<ThreadCallback> done_;
};

}  // namespace dlaunch
