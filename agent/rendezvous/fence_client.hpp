#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// One agent's part in the fences of an attempt. It enters one at a time, in the order in which they were asked for.
class FenceClient {
public:
    using Send = std::function<void(const JobMessage&)>;
    /// Gets what all agents have brought, in the order of their ranks.
    using Done = std::function<void(std::string)>;

    /// An agent that has all the ranks passes no `send`, and each of its fences is done at once.
    FenceClient(int attempt, Send send) : attempt_{attempt}, send_{std::move(send)} {}

    /// Says that this node is on its way to the next fence, so that the daemon can tell who is not.
    void announce(std::string protocol);
    void enter(std::string protocol, std::string bytes, Done done);
    void receive(const FenceResult& piece);
    /// For a new link, whose daemon may have lost all that it had.
    void repeat();

private:
    struct Entry {
        std::string protocol;
        std::string bytes;
        Done done;
    };

    void send_entry(int number, const Entry& entry) const;
    void send_announcement() const;

    int attempt_;
    Send send_;
    /// Of the first that is waiting, or of the next.
    int number_ = 0;
    std::deque<Entry> waiting_;
    std::string received_;
    std::optional<std::string> announced_;
    /// Another agent may still wait in its fence.
    std::optional<Entry> previous_;
};

}  // namespace dlaunch
