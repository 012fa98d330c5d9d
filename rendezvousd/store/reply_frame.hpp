#pragma once

#include <string>
#include <vector>

#include "common/net/stream.hpp"
#include "common/protocol/store_messages.hpp"
#include "rendezvousd/store/store.hpp"

namespace dlaunch {

/// The frame of a native reply. It holds large values by reference, so that many readers of one cost one copy.
class ReplyFrame {
public:
    explicit ReplyFrame(StoreReply reply);
    /// The reply to a get of these keys.
    ReplyFrame(std::int64_t request_id, Store& store, const std::vector<std::string>& keys);

    /// Its size without the shared values.
    [[nodiscard]] std::size_t own_bytes() const { return own_.size() + (shared_.size() * sizeof(Insertion)); }
    void send_to(Stream& stream) const;

private:
    struct Insertion {
        /// Its place in `own_`.
        std::size_t offset = 0;
        SharedValue value;
    };

    std::string own_;
    std::vector<Insertion> shared_;
};

}  // namespace dlaunch
