#include "common/net/stream.hpp"

#include <array>
#include <utility>

namespace dlaunch {

using enum Transfer::Status;

Stream::Stream(EventLoop& loop, UniqueFd socket, std::unique_ptr<Transport> transport)
    : socket_{std::move(socket)},
      transport_{transport ? std::move(transport) : std::make_unique<Transport>(socket_.get())},
      watch_{loop, socket_.get()},
      deferred_{loop} {}

void Stream::start(Handlers handlers) {
    handlers_ = std::make_shared<Handlers>(std::move(handlers));
    if (paused_) {
        resume();
    } else {
        await_input();
    }
}

void Stream::send(std::string_view bytes) {
    if (closed_ || output_ == broken) return;
    out_ += bytes;
    // Replies to pipelined requests leave in one write, after the last of them.
    if (!delivering_ && output_ == moved) flush();
}

void Stream::send_shared(std::shared_ptr<const std::string> bytes) {
    if (closed_ || output_ == broken || bytes->empty()) return;
    if (!backlog_) backlog_ = std::make_unique<Backlog>();
    if (!out_.empty()) backlog_->push(std::make_shared<const std::string>(std::exchange(out_, {})), false);
    backlog_->push(std::move(bytes), true);
    if (!delivering_ && output_ == moved) flush();
}

void Stream::Backlog::push(std::shared_ptr<const std::string> piece, bool is_shared) {
    constexpr std::size_t overhead = 128;
    const std::size_t size = piece->size();
    pieces.push_back({std::move(piece), overhead + (is_shared ? 0 : size)});
    bytes += size;
    memory += pieces.back().memory;
}

void Stream::Backlog::pop() {
    bytes -= pieces.front().bytes->size();
    memory -= pieces.front().memory;
    pieces.pop_front();
}

void Stream::sever(std::string why) {
    if (std::exchange(closed_, true)) return;
    deferred_.soon([this, reason = std::move(why)] { close({broken, 0, reason}); });
}

void Stream::resume(Offer offer) {
    if (!std::exchange(paused_, false) || closed_) return;
    deferred_.soon([this, offer] {
        if (!paused_ && !closed_ && ((in_.empty() && offer == Offer::if_any) || deliver({}))) await_input();
    });
}

void Stream::await_input() {
    if (!paused_ && !closed_) watch_.when_readable([this] { receive(); });
}

void Stream::receive() {
    // After `resume`, what was held back comes first: the peer may have closed since.
    if (paused_ || closed_ || deferred_.pending()) return;

    // One read per turn keeps a flooding peer from starving the others. An idle stream holds no buffer.
    static thread_local std::array<char, 64U << 10U> buffer;
    const Transfer result = transport_->read(buffer);
    switch (result.status) {
        case moved:
            if (!deliver({buffer.data(), result.bytes})) return;
            break;
        case needs_read:
            if (output_ == needs_read) flush();  // A TLS handshake has advanced.
            break;
        case needs_write:
            watch_.when_writable([this] { retry_output(); });
            break;
        default:
            // A write may have used up the error of a reset, which then reads like an orderly end.
            close(result.status == ended && output_ == broken ? Transfer{broken, 0, "connection reset"} : result);
            return;
    }
    await_input();
}

bool Stream::deliver(std::string_view fresh) {
    // The handler may destroy this stream, so its bytes and its closure live on the stack.
    std::string held = std::exchange(in_, {});
    if (!held.empty()) held += fresh;
    const std::string_view bytes = held.empty() ? fresh : held;
    const auto handlers = handlers_;
    const auto witness = delivery_.emplace().witness();

    delivering_ = true;
    const std::size_t used = handlers->data(bytes);
    if (witness.expired()) return false;
    delivering_ = false;

    in_ = used == 0 && !held.empty() ? std::move(held) : std::string{bytes.substr(used)};
    if (output_ != needs_write && unsent() > 0) {
        const bool was_congested = congested();
        flush();
        if (was_congested && unsent() == 0 && handlers_->drained) Callback{handlers_->drained}();
        if (witness.expired()) return false;
    }
    delivery_.reset();
    return true;
}

void Stream::write_some() {
    const std::string_view first = backlog_ ? *backlog_->pieces.front().bytes : out_;
    const Transfer result = transport_->write(first.substr(out_sent_));
    out_sent_ += result.bytes;
    output_ = result.status;
    if (!backlog_ || out_sent_ < first.size()) return;
    out_sent_ = 0;
    backlog_->pop();
    if (backlog_->pieces.empty()) backlog_.reset();
}

void Stream::flush() {
    if (closed_ || output_ == broken) return;
    output_ = moved;
    while (unsent() > 0 && output_ == moved) write_some();
    if (output_ == needs_write) watch_.when_writable([this] { retry_output(); });
    if (output_ == needs_write || output_ == needs_read) {
        if (!backlog_ && out_sent_ > out_.size() / 2) out_.erase(0, std::exchange(out_sent_, 0));
        return;
    }
    backlog_.reset();
    std::string{}.swap(out_);
    out_sent_ = 0;
    if (output_ == key_refused) {
        // The alert has been consumed, so the socket may never become readable again.
        deferred_.soon([this] { receive(); });
    }
    if (output_ != moved) output_ = broken;
}

void Stream::retry_output() {
    flush();
    if (unsent() == 0 && !closed_ && handlers_ && handlers_->drained) Callback{handlers_->drained}();
}

void Stream::close(const Transfer& why) {
    closed_ = true;
    const auto handlers = handlers_;
    handlers->closed(why);
}

}  // namespace dlaunch
