#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "common/net/transport.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

/// A connected socket with a buffer in each direction.
///
/// Handlers run only from the loop, never inside a call to the stream, and may destroy or restart it.
class Stream {
public:
    struct Handlers {
        /// Returns how many bytes it used. The rest is offered again with whatever arrives next.
        std::function<std::size_t(std::string_view)> data;
        std::function<void(const Transfer&)> closed;
        /// Everything that had to wait has been sent. Optional.
        Callback drained;
    };

    /// Without a transport, bytes travel in the clear.
    Stream(EventLoop& loop, UniqueFd socket, std::unique_ptr<Transport> transport = nullptr);

    /// Also resumes a stream that is paused.
    void start(Handlers handlers);

    /// A failure to send shows as `closed`, after everything that the peer had sent.
    void send(std::string_view bytes);
    /// Like `send`, but keeps a reference to the bytes in place of a copy.
    void send_shared(std::shared_ptr<const std::string> bytes);
    [[nodiscard]] std::size_t unsent() const { return (backlog_ ? backlog_->bytes : 0) + out_.size() - out_sent_; }
    /// The memory that unsent bytes take, without the shared ones.
    [[nodiscard]] std::size_t output_memory() const { return out_.size() + (backlog_ ? backlog_->memory : 0); }
    /// How many bytes the `data` handler has left unused. It is 0 while that runs.
    [[nodiscard]] std::size_t unread() const { return in_.size(); }
    [[nodiscard]] bool congested() const { return unsent() > congestion_bytes; }

    /// Sends what the socket will take now, for a caller that is about to close it.
    void flush();

    void pause() { paused_ = true; }
    /// Whether resuming calls the `data` handler even if it has left no bytes unused.
    enum class Offer { if_any, always };
    void resume(Offer offer = Offer::if_any);
    [[nodiscard]] bool paused() const { return paused_; }

    [[nodiscard]] int socket() const { return socket_.get(); }
    [[nodiscard]] const Transport& transport() const { return *transport_; }
    /// Has the stream close as if it had broken.
    void sever(std::string why);

private:
    static constexpr std::size_t congestion_bytes = 256U << 10U;

    /// Output that goes before `out_`. It exists only while shared bytes wait, so an idle stream does not pay for it.
    struct Backlog {
        struct Piece {
            std::shared_ptr<const std::string> bytes;
            std::size_t memory = 0;
        };
        std::list<Piece> pieces;
        std::size_t bytes = 0;
        std::size_t memory = 0;

        void push(std::shared_ptr<const std::string> piece, bool is_shared);
        void pop();
    };

    /// Writes once, from the first piece of output.
    void write_some();
    void await_input();
    void receive();
    /// Returns false if the stream was destroyed meanwhile.
    bool deliver(std::string_view fresh);
    void retry_output();
    void close(const Transfer& why);

    UniqueFd socket_;
    std::unique_ptr<Transport> transport_;
    Watch watch_;
    Timer deferred_;
    std::shared_ptr<Handlers> handlers_;
    std::string in_;
    std::unique_ptr<Backlog> backlog_;
    std::string out_;
    /// How much of the first piece of output has been sent.
    std::size_t out_sent_ = 0;
    Transfer::Status output_ = Transfer::Status::moved;
    bool delivering_ = false;
    bool paused_ = false;
    bool closed_ = false;
    /// Exists only while handlers run, so that an idle stream does not pay for it.
    std::optional<Lifetime> delivery_;
};

}  // namespace dlaunch
