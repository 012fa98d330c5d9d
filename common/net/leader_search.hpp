#pragma once

#include <list>
#include <optional>

#include "common/net/dial.hpp"

namespace dlaunch {

/// Finds the leader among daemons that take over from each other. It is the one that answers, since the others hang up.
///
/// Each daemon is called again and again on its own, so one that is dead or silent does not delay the others.
class LeaderSearch {
public:
    struct Plan {
        std::vector<Endpoint> daemons;
        Hello hello;
        std::optional<Key> key;
        /// A leader that has fallen silent. The search is then for its successor, and ends only with one.
        std::optional<SocketAddress> silent_leader;
        /// Between two calls to one daemon, and up to half as much again.
        Duration longest_pause = 500ms;
    };

    /// They may stop the search, or start it again.
    struct Handlers {
        /// The search has stopped.
        std::function<void(Dialed)> found;
        /// Optional. One more call has failed.
        Callback failed;
    };

    explicit LeaderSearch(EventLoop& loop) : loop_{loop} {}

    void start(Plan plan, Handlers handlers);
    void stop();

    /// Whether a call to each daemon has failed.
    [[nodiscard]] bool has_tried_all() const;
    /// Whether that is so, and one of them said no.
    [[nodiscard]] bool is_refused() const;
    /// What each daemon did when it was last called, and what to check.
    [[nodiscard]] std::string describe_failure() const;

private:
    struct Outcome {
        /// Empty until a call has failed.
        std::string error;
        bool refused = false;
    };

    void begin_with_next_daemon();
    Async<> keep_calling(std::size_t index);

    EventLoop& loop_;
    Plan plan_;
    Handlers handlers_;
    std::vector<Outcome> outcomes_;
    std::list<Coroutine> callers_;
    Timer next_daemon_{loop_};
};

/// Why a client leaves a leader that has closed nothing.
[[nodiscard]] std::string describe_succession(const SocketAddress& silent_leader, const SocketAddress& successor);

}  // namespace dlaunch
