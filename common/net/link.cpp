#include "common/net/link.hpp"

#include "common/protocol/frame.hpp"
#include "common/text.hpp"

namespace dlaunch {

void Link::start(std::size_t frame_limit, Handlers handlers) {
    frame_limit_ = frame_limit;
    handlers_ = std::make_shared<Handlers>(std::move(handlers));
    stream_.start({.data = [this](std::string_view bytes) { return split_frames(bytes); },
                   .closed = handlers_->closed,
                   .drained = handlers_->drained});
}

std::size_t Link::split_frames(std::string_view bytes) {
    const auto witness = lifetime_.witness();
    // One read can hold thousands of costly requests, and others' heartbeats must not wait for them all.
    const TimePoint turn_ends = Clock::now() + 10ms;
    std::string_view rest = bytes;
    while (!witness.expired() && !stream_.paused()) {
        const auto handlers = handlers_;
        if (frame_length(rest).value_or(0) > frame_limit_) {
            stream_.pause();
            handlers->closed({Transfer::Status::broken, 0,
                              fmt::format("not dlaunch's protocol, or a message of over {} bytes", frame_limit_)});
            break;
        }
        if (!rest.empty() && rest.size() < bytes.size() && Clock::now() > turn_ends) {
            stream_.pause();
            stream_.resume();  // In the loop's next turn.
            break;
        }
        const auto body = take_frame(rest);
        if (!body) break;
        handlers->frame(*body);
    }
    return bytes.size() - rest.size();
}

}  // namespace dlaunch
