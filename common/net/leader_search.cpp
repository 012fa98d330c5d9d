#include "common/net/leader_search.hpp"

#include <algorithm>

#include "common/net/daemon_list.hpp"
#include "common/net/name_lookup.hpp"
#include "common/os/await.hpp"
#include "common/os/random.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// How long a daemon that does not answer has before the next in the list is called too.
constexpr Duration daemon_head_start = 50ms;
constexpr Duration first_call_pause = 100ms;
/// How much slower than a daemon's one address its other may be.
constexpr Duration second_address_lag = 200ms;

/// Of the errors at one daemon's addresses, the one that says the most.
const DialError& most_telling(const std::vector<DialError>& errors) {
    return *std::ranges::max_element(errors, {},
                                     [](const DialError& error) { return std::pair{error.refused, error.hung_up}; });
}

}  // namespace

void LeaderSearch::start(Plan plan, Handlers handlers) {
    stop();
    plan_ = std::move(plan);
    handlers_ = std::move(handlers);
    outcomes_.assign(plan_.daemons.size(), {});
    begin_with_next_daemon();
}

void LeaderSearch::stop() {
    callers_.clear();
    next_daemon_.cancel();
}

void LeaderSearch::begin_with_next_daemon() {
    const std::size_t index = callers_.size();
    if (index == plan_.daemons.size()) return;
    callers_.emplace_back(loop_).start(keep_calling(index));
    next_daemon_.after(daemon_head_start, [this] { begin_with_next_daemon(); });
}

// GCC 12 inlines Asio's `new` for this frame but not the `delete` that belongs to it, and then takes them for a
// mismatch.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmismatched-new-delete"
Async<> LeaderSearch::keep_calling(std::size_t index) {
    const Endpoint daemon = plan_.daemons[index];
    const Handlers handlers = handlers_;  // One of them may start the search again.
    const std::uint16_t port = daemon.port.value_or(default_daemon_port);
    const std::optional<SocketAddress> silent = plan_.silent_leader;
    for (Duration pause = first_call_pause;; pause = std::min(pause * 2, plan_.longest_pause)) {
        const Resolution found = co_await look_up(loop_, daemon.host);
        if (silent && silent->port == port && std::ranges::count(found.addresses, silent->address) > 0) co_return;
        DialPlan call{.hello = plan_.hello, .key = plan_.key};
        for (const Address& address : found.addresses) call.targets.push_back({address, port});
        const TimePoint began = Clock::now();
        Dialed dialed = co_await dial(loop_, std::move(call));
        if (dialed.link && silent) {
            // Two never lead at once. If both addresses answer, they are those of one daemon that has nothing to say.
            DialPlan check{.targets = {*silent},
                           .hello = plan_.hello,
                           .key = plan_.key,
                           .timeout = time_until(Clock::now(), began) + second_address_lag};
            const Dialed leader = co_await dial(loop_, std::move(check));
            if (leader.link) co_return;
        }
        if (dialed.link) {
            stop();
            handlers.found(std::move(dialed));
            co_return;
        }

        if (dialed.errors.empty()) {
            outcomes_[index] = {"cannot resolve it: " + found.error};
        } else {
            const DialError& error = most_telling(dialed.errors);
            outcomes_[index] = {error.hung_up ? "it hangs up, as one does that is not the leader" : error.text,
                                error.refused};
        }
        if (index + 1 == callers_.size()) begin_with_next_daemon();
        if (handlers.failed) handlers.failed();
        // Jitter keeps thousands of clients from calling in step.
        const Duration jitter{random_below(static_cast<std::uint32_t>(pause.count() / 2))};
        co_await sleep_until(loop_, Clock::now() + pause + jitter);
    }
}
#pragma GCC diagnostic pop

bool LeaderSearch::has_tried_all() const {
    return std::ranges::none_of(outcomes_, [](const Outcome& outcome) { return outcome.error.empty(); });
}

bool LeaderSearch::has_refusal() const { return std::ranges::any_of(outcomes_, &Outcome::refused); }

std::string LeaderSearch::describe_failure() const {
    std::vector<std::string> lines;
    for (std::size_t index = 0; index < outcomes_.size(); ++index) {
        const Outcome& outcome = outcomes_[index];
        std::string line = fmt::format("{}: {}", daemon_address_text(plan_.daemons[index]),
                                       outcome.error.empty() ? "no answer yet" : outcome.error);
        if (outcome.refused) return line;
        lines.push_back(std::move(line));
    }
    return fmt::format("none leads: {}; check that one of them runs, and that it reaches a majority of etcd's members",
                       join(lines, "; "));
}

std::string describe_succession(const SocketAddress& silent_leader, const SocketAddress& successor) {
    return fmt::format("{} fell silent, and {} leads now", silent_leader.text(), successor.text());
}

}  // namespace dlaunch
