#pragma once

#include "common/net/stream.hpp"

namespace dlaunch {

/// A stream of frames of the native protocol. Its handlers may destroy or restart it.
class Link {
public:
    struct Handlers {
        std::function<void(std::string_view)> frame;
        std::function<void(const Transfer&)> closed;
        Callback drained;
    };

    Link(EventLoop& loop, UniqueFd socket, std::unique_ptr<Transport> transport = nullptr)
        : stream_{loop, std::move(socket), std::move(transport)} {}

    /// A frame longer than `frame_limit` closes the link.
    void start(std::size_t frame_limit, Handlers handlers);

    /// Takes what an `encode` function returns.
    void send(std::string_view frame) { stream_.send(frame); }

    [[nodiscard]] Stream& stream() { return stream_; }
    /// Keeps something alive for as long as the link is.
    void attach(std::shared_ptr<void> attachment) { attachment_ = std::move(attachment); }

private:
    std::size_t split_frames(std::string_view bytes);

    Stream stream_;
    std::shared_ptr<Handlers> handlers_;
    std::size_t frame_limit_ = 0;
    std::shared_ptr<void> attachment_;
    Lifetime lifetime_;
};

}  // namespace dlaunch
