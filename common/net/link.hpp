#pragma once

#include <cstdint>

#include "common/net/stream.hpp"

namespace dlaunch {

/// A stream of frames of the native protocol. Its handlers may destroy or restart it.
class Link {
public:
    struct Handlers {
        std::function<void(std::string_view)> frame;
        std::function<void(const Transfer&)> closed;
        Callback drained;
        /// Optional. After the frames of each read, it gets the bytes that the link has to keep, which may be none.
        std::function<void(std::string_view)> kept;
    };

    /// Charges a link to somebody, for as long as the link lives.
    class Account {
    public:
        Account() = default;
        virtual ~Account() = default;
        Account(const Account&) = delete;
        Account& operator=(const Account&) = delete;

        /// A read or a `send` has left `held_bytes` at more than a few KiB. It may sever the stream.
        virtual void holds_much() = 0;
    };

    Link(EventLoop& loop, UniqueFd socket, std::unique_ptr<Transport> transport = nullptr)
        : stream_{loop, std::move(socket), std::move(transport)} {}

    /// A frame longer than `frame_limit` closes the link.
    void start(std::size_t frame_limit, Handlers handlers);

    /// Takes what an `encode` function returns.
    void send(std::string_view frame);
    /// What waits to be sent, and what has arrived of frames that are not yet handled.
    [[nodiscard]] std::size_t held_bytes() const { return stream_.unsent() + kept_bytes_; }

    /// For the `frame` handler: pauses the stream, and has this frame offered again when it resumes.
    void put_back();
    /// For the `kept` handler: drops that many bytes, those that it was given first, without ever holding them.
    void discard(std::uint32_t bytes) { to_discard_ = bytes; }
    /// For a `frame` handler that passes the link on: the `kept` handler is not called again, not even for this read.
    void drop_kept_handler() { receivers_->kept = nullptr; }

    [[nodiscard]] Stream& stream() { return stream_; }
    void charge_to(std::unique_ptr<Account> account) { account_ = std::move(account); }

private:
    /// The handlers that the link calls itself.
    struct Receivers {
        std::function<void(std::string_view)> frame;
        std::function<void(const Transfer&)> closed;
        std::function<void(std::string_view)> kept;
    };

    std::size_t split_frames(std::string_view bytes);
    /// Deals with what is left after a read's frames, and removes the bytes that are not to be kept.
    void keep(std::string_view& rest);
    void drop_discarded(std::string_view& bytes);
    void tell_account();

    Stream stream_;
    std::shared_ptr<Receivers> receivers_;
    // A frame's length has 32 bits, and a daemon has many links.
    std::uint32_t frame_limit_ = 0;
    std::uint32_t to_discard_ = 0;
    std::uint32_t kept_bytes_ = 0;
    bool put_back_ = false;
    std::unique_ptr<Account> account_;
    Lifetime lifetime_;
};

}  // namespace dlaunch
