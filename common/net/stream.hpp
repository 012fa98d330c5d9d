#pragma once

#include <functional>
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
    [[nodiscard]] std::size_t unsent() const { return out_.size() - out_sent_; }
    [[nodiscard]] bool congested() const { return unsent() > congestion_bytes; }

    /// Sends what the socket will take now, for a caller that is about to close it.
    void flush();

    void pause() { paused_ = true; }
    void resume();
    [[nodiscard]] bool paused() const { return paused_; }

    [[nodiscard]] int socket() const { return socket_.get(); }
    [[nodiscard]] const Transport& transport() const { return *transport_; }
    /// Has the stream close as if it had broken.
    void sever(std::string why);

private:
    static constexpr std::size_t congestion_bytes = 256U << 10U;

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
    std::string out_;
    std::size_t out_sent_ = 0;
    Transfer::Status output_ = Transfer::Status::moved;
    bool delivering_ = false;
    bool paused_ = false;
    bool closed_ = false;
    /// Exists only while handlers run, so that an idle stream does not pay for it.
    std::optional<Lifetime> delivery_;
};

}  // namespace dlaunch
