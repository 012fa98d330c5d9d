#include "common/net/link.hpp"

#include <algorithm>
#include <utility>

#include "common/protocol/frame.hpp"
#include "common/text.hpp"

namespace dlaunch {

void Link::start(std::size_t frame_limit, Handlers handlers) {
    frame_limit_ = static_cast<std::uint32_t>(std::min<std::size_t>(frame_limit, UINT32_MAX));
    receivers_ =
        std::make_shared<Receivers>(Receivers{std::move(handlers.frame), handlers.closed, std::move(handlers.kept)});
    stream_.start({.data = [this](std::string_view bytes) { return split_frames(bytes); },
                   .closed = std::move(handlers.closed),
                   .drained = std::move(handlers.drained)});
}

void Link::send(std::string_view frame) {
    stream_.send(frame);
    tell_account();
}

void Link::tell_account() {
    constexpr std::size_t ordinary_bytes = 4096;
    if (account_ && held_bytes() > ordinary_bytes) account_->holds_much();
}

void Link::put_back() {
    put_back_ = true;
    stream_.pause();
}

void Link::drop_discarded(std::string_view& bytes) {
    const std::size_t count = std::min<std::size_t>(to_discard_, bytes.size());
    bytes.remove_prefix(count);
    to_discard_ -= static_cast<std::uint32_t>(count);
}

std::size_t Link::split_frames(std::string_view bytes) {
    const auto witness = lifetime_.witness();
    // One read can hold thousands of costly requests, and others' heartbeats must not wait for them all.
    const TimePoint turn_ends = Clock::now() + 10ms;
    std::string_view rest = bytes;
    drop_discarded(rest);
    while (!witness.expired() && !stream_.paused()) {
        const auto receivers = receivers_;
        if (frame_length(rest).value_or(0) > frame_limit_) {
            stream_.pause();
            receivers->closed({Transfer::Status::broken, 0,
                               fmt::format("not dlaunch's protocol, or a message of over {} bytes", frame_limit_)});
            return bytes.size() - rest.size();
        }
        if (!rest.empty() && rest.size() < bytes.size() && Clock::now() > turn_ends) {
            stream_.pause();
            stream_.resume();  // In the loop's next turn.
            break;
        }
        const std::string_view before = rest;
        const auto body = take_frame(rest);
        if (!body) break;
        receivers->frame(*body);
        if (!witness.expired() && std::exchange(put_back_, false)) rest = before;
    }
    if (!witness.expired()) keep(rest);
    return bytes.size() - rest.size();
}

void Link::keep(std::string_view& rest) {
    if (receivers_->kept) {
        const auto witness = lifetime_.witness();
        const auto receivers = receivers_;
        receivers->kept(rest);
        if (witness.expired()) return;
        drop_discarded(rest);
    }
    kept_bytes_ = static_cast<std::uint32_t>(rest.size());
    tell_account();
}

}  // namespace dlaunch
