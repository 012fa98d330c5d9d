#pragma once

#include <list>
#include <optional>
#include <vector>

#include "common/protocol/greeting.hpp"
#include "common/net/key.hpp"
#include "common/net/link.hpp"
#include "common/net/socket.hpp"

namespace dlaunch {

struct DialPlan {
    std::vector<SocketAddress> targets;
    Hello hello;
    std::optional<Key> key;
    std::optional<Address> source;
    Duration timeout = 5s;
};

struct DialError {
    SocketAddress target;
    std::string text;
    /// Somebody answered and said no, so asking again will not help.
    bool refused = false;

    [[nodiscard]] bool nobody_listens() const;
};

struct Dialed {
    /// Null if no target welcomed us; then `errors` has one entry for each.
    std::unique_ptr<Link> link;
    Welcome welcome;
    Route route;
    std::vector<DialError> errors;
};

/// Opens a link to the first target that welcomes it. Targets are tried in order, overlapping when one is slow.
class Dialer {
public:
    /// `done` is called once, from the loop, and may destroy the dialer.
    Dialer(EventLoop& loop, DialPlan plan, std::function<void(Dialed)> done);

private:
    struct Call {
        SocketAddress target;
        UniqueFd socket;
        std::optional<Watch> connecting;
        std::unique_ptr<Link> link;
    };
    using CallRef = std::list<Call>::iterator;

    void call_next();
    void greet(CallRef call);
    void hear(CallRef call, std::string_view body);
    void fail(CallRef call, std::string text, bool refused = false);
    void time_out();
    void finish();

    EventLoop& loop_;
    DialPlan plan_;
    std::function<void(Dialed)> done_;
    std::size_t next_target_ = 0;
    std::list<Call> calls_;
    Dialed result_;
    Timer stagger_;
    Timer deadline_;
};

/// "10.0.0.1:29500: Connection refused; ...", a few at most.
[[nodiscard]] std::string describe(const std::vector<DialError>& errors);

}  // namespace dlaunch
