#include "agent/rendezvous/fence_client.hpp"

#include <utility>

namespace dlaunch {

void FenceClient::announce(std::string protocol) {
    if (!send_ || !waiting_.empty() || announced_) return;
    announced_ = std::move(protocol);
    send_announcement();
}

void FenceClient::enter(std::string protocol, std::string bytes, Done done) {
    if (!send_) {
        done(std::move(bytes));
        return;
    }
    announced_.reset();
    waiting_.push_back({std::move(protocol), std::move(bytes), std::move(done)});
    if (waiting_.size() == 1) send_entry(number_, waiting_.front());
}

void FenceClient::receive(const FenceResult& piece) {
    if (waiting_.empty() || piece.attempt != attempt_ || piece.number != number_ ||
        piece.offset != std::ssize(received_) || received_.size() > most_fence_bytes)
        return;
    received_ += piece.bytes;
    if (!piece.last) {
        send_(FenceRead{attempt_, number_, std::ssize(received_)});
        return;
    }
    const Done done = std::exchange(previous_.emplace(std::move(waiting_.front())).done, nullptr);
    waiting_.pop_front();
    ++number_;
    if (!waiting_.empty()) send_entry(number_, waiting_.front());
    done(std::exchange(received_, {}));
}

void FenceClient::repeat() {
    received_.clear();
    if (!waiting_.empty()) send_entry(number_, waiting_.front());
    send_announcement();
    if (previous_) send_entry(number_ - 1, *previous_);
}

void FenceClient::send_entry(int number, const Entry& entry) const {
    for (std::size_t offset = 0; offset == 0 || offset < entry.bytes.size(); offset += fence_piece_bytes) {
        send_(FenceEntry{attempt_, number, static_cast<std::int64_t>(offset),
                         entry.bytes.substr(offset, fence_piece_bytes),
                         entry.bytes.size() - offset <= fence_piece_bytes, entry.protocol, number == number_});
    }
}

void FenceClient::send_announcement() const {
    if (announced_) send_(FenceEntry{.attempt = attempt_, .number = number_, .last = false, .protocol = *announced_});
}

}  // namespace dlaunch
