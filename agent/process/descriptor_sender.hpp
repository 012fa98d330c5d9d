#pragma once

#include <deque>
#include <string>
#include <vector>

#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

inline constexpr std::size_t most_passed_descriptors = 5;

/// Sends messages, some with descriptors, to a Unix socket. It never blocks: what the socket will not take now waits,
/// in order. If the reader has gone, messages are dropped; its other link tells of that.
class DescriptorSender {
public:
    /// Does not own the socket. `drained` runs when all that had to wait has left.
    DescriptorSender(EventLoop& loop, int socket, Callback drained = nullptr);

    /// The descriptors may be closed at once. If they cannot be passed or copied the bytes go alone, so that the
    /// reader can say what it lacks.
    void send(std::string bytes, const std::vector<int>& descriptors = {});
    [[nodiscard]] bool backed_up() const { return !waiting_.empty(); }

private:
    struct Message {
        std::string bytes;
        std::vector<UniqueFd> descriptors;
    };

    void send_waiting();

    int socket_;
    Watch watch_;
    Callback drained_;
    std::deque<Message> waiting_;
};

}  // namespace dlaunch
