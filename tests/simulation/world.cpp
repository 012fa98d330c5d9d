// A world's clock, its network and its mishaps.

#include "tests/simulation/world.hpp"

#include <algorithm>
#include <csignal>
#include <iostream>

namespace dlaunch::simulation {
namespace {

constexpr Duration lifetime = 1h;

}  // namespace

World::World(std::uint64_t seed, bool tracing)
    : dice_{seed},
      tracing_{tracing},
      scenario_{dice_},
      referee_{scenario_},
      job_{scenario_.standing_daemon},
      nodes_(scenario_.starts.size()) {}

void World::trace(const std::string& text) const {
    if (tracing_) std::cout << (now_ - (TimePoint{} + 1h)) / 1ms << " ms: " << text << '\n';
}

std::optional<Verdict> World::run() {
    const Join& terms = scenario_.terms;
    trace(fmt::format("{} agents, --nnodes {}:{}, --spares {}, --max-restarts {}{}", nodes_.size(),
                      terms.recovery.least_members, terms.members, terms.recovery.spares, terms.max_restarts,
                      scenario_.standing_daemon ? ", standing daemon" : ", embedded daemon"));
    begin();
    for (const Mishap& mishap : scenario_.mishaps) {
        if (!mishap.at_attempt && !mishap.at_start) at(now_ + mishap.delay, [this, mishap] { happen(mishap); });
    }

    for (const TimePoint end = now_ + lifetime; !events_.empty() && now_ < end;) {
        const auto next = events_.extract(events_.begin());
        now_ = next.key().first;
        next.mapped()();
        if (last_event_ > 2'000'000) throw Violation{"events go round in a loop"};
    }
    return finish();
}

void World::begin() {
    for (int number = 0; number < std::ssize(nodes_); ++number) {
        Join join = join_of(number);
        if (scenario_.node_ranks_given && number < join.members) join.node_rank = number;
        at(now_ + scenario_.starts[static_cast<std::size_t>(number)],
           [this, number, join] { start_agent(number, join); });
    }
}

std::optional<Verdict> World::finish() {
    std::vector<int> left;
    for (int number = 0; number < std::ssize(nodes_); ++number) {
        if (!node(number).gone) left.push_back(number);
    }
    referee_.world_ended(left);
    referee_.check_outcome();
    return job_.verdict();
}

void World::set_alarm(SuspensionWatch& watch, TimePoint& alarm, TimePoint deadline, Event wake) {
    const TimePoint due = watch.alarm_for(deadline, scenario_.terms.heartbeat_timeout, now_);
    if (due >= alarm) return;
    alarm = due;
    at(due, std::move(wake));
}

void World::to_daemon(LinkId link, Event event) {
    Connection& connection = connections_.at(link);
    const TimePoint sent = std::max(now_, node(connection.node).cut_until);
    connection.last_to_daemon = std::max(connection.last_to_daemon, sent + dice_.up_to(scenario_.longest_delay));
    at(connection.last_to_daemon, [this, link, event = std::move(event)] {
        in_daemon([this, link, event] {
            if (connections_.at(link).open_at_daemon) event();
        });
    });
}

void World::to_agent(LinkId link, const std::function<void(Lifecycle&)>& event) {
    Connection& connection = connections_.at(link);
    const int number = connection.node;
    const TimePoint sent = std::max(now_, node(number).cut_until);
    connection.last_to_agent = std::max(connection.last_to_agent, sent + dice_.up_to(scenario_.longest_delay));
    at(connection.last_to_agent, [this, number, link, event] {
        in_agent(number, [this, number, link, event](Lifecycle& agent) {
            if (node(number).link == link) event(agent);
        });
    });
}

void World::dial(int number, int search) {
    in_agent(number, [this, number, search](Lifecycle& agent) {
        if (node(number).search != search) return;
        const bool reachable = now_ >= std::max(node(number).cut_until, daemon_frozen_until_);
        if (!reachable || daemon_has_left() || daemon_down_) {
            agent.dial_failed("no answer", reachable ? DialFailure::nobody_listens : DialFailure::passing);
            at(now_ + dice_.up_to(2s), [this, number, search] { dial(number, search); });
            return;
        }
        const LinkId link = connections_.size() + 1;
        connections_[link] = {number, now_};
        node(number).link = link;
        agent.connected(
            {.standing = scenario_.standing_daemon, .durable = scenario_.standing_daemon, .features = own_features()},
            now_);
    });
}

void World::hang_up(int number, bool deliberately) {
    const auto link = std::exchange(node(number).link, std::nullopt);
    // A reset is sent only once, and so does not get through a partition.
    if (!link || (!deliberately && now_ < node(number).cut_until)) return;
    to_daemon(*link, [this, id = *link, deliberately] {
        connections_.at(id).open_at_daemon = false;
        job_.link_closed(id, deliberately, now_);
    });
}

bool World::cannot_be_fenced(const Mishap& mishap) {
    using enum Mishap::Kind;
    const Node& own = node(mishap.node);
    if (mishap.kind == keeper_killed) return now_ <= own.frozen_until + 1ms;
    return (mishap.kind == agent_freezes || mishap.kind == agent_killed || mishap.kind == node_suspended) &&
           !own.has_keeper;
}

bool World::can_suspend_job() {
    const auto is_ready = [&](const Node& own) { return own.agent && own.has_keeper && now_ > own.frozen_until + 1ms; };
    // A new leader, or a daemon that has restarted, keeps a silent job only if its nodes have called.
    const auto has_called = [&](const Node& own) { return own.link && connections_.at(*own.link).open_at_daemon; };
    if (daemon_was_away_ && !std::ranges::all_of(nodes_, has_called)) return false;
    // A standing daemon cannot tell a suspended job from a deserted one before its first round.
    return std::ranges::all_of(nodes_, is_ready) && now_ > daemon_frozen_until_ + 1ms &&
           (!scenario_.standing_daemon || referee_.rounds() > 0);
}

void World::suspend_job(Duration length) {
    // A scheduler does not reach all nodes at once.
    for (int number = 0; number < std::ssize(nodes_); ++number) suspend_node(number, length + dice_.up_to(500ms));
    if (!scenario_.standing_daemon) daemon_frozen_until_ = now_ + length + dice_.up_to(500ms);
}

void World::happen(const Mishap& mishap) {
    using enum Mishap::Kind;
    const int number = mishap.node;
    Node& own = node(number);
    if (!own.agent || own.gone || cannot_be_fenced(mishap)) return;
    // Signals to a suspended node wait for it, and so come as mishaps of a later time.
    if (now_ <= own.suspended_until + 1ms && mishap.kind != partition) return;
    if (mishap.kind == node_suspended && now_ <= own.frozen_until + 1ms) return;
    if (mishap.kind == job_suspended && !can_suspend_job()) return;
    constexpr std::array names{"a rank fails",         "the agent is killed",   "the host dies",
                               "the agent freezes",    "a partition",           "the link resets",
                               "a stop signal",        "the keeper is killed",  "the node is torn down",
                               "the daemon freezes",   "the node is suspended", "the job is suspended",
                               "the daemon is killed", "the disk fills",        "a GPU fails",
                               "dlaunchctl evict",     "dlaunchctl restart",    "the daemon fails over"};
    trace(fmt::format("*** n{}: {} ({})", number, names.at(static_cast<std::size_t>(mishap.kind)),
                      describe(mishap.length)));
    referee_.mishap(mishap.kind, number);
    switch (mishap.kind) {
        case rank_fails:
            fail_rank(number, {.exit_code = dice_.between(1, 3)});
            break;
        case gpu_fails:
            fail_rank(number, {.exit_code = 1, .evidence = {.exception = "uncorrectable ECC error encountered"}});
            break;
        case evicted_by_hand:
            intervene(number);
            break;
        case restarted_by_hand:
            intervene(std::nullopt);
            break;
        case agent_killed:
            kill_agent(number);
            break;
        case keeper_killed:
            if (own.has_keeper) kill_keeper(number);
            break;
        case node_torn_down:
            fail_rank(number, {.signal = SIGKILL});
            at(now_ + dice_.up_to(900ms), [this, number] { happen({agent_killed, number}); });
            break;
        case host_dies:
            own.gone = true;
            end_ranks(number, false);
            break;
        case agent_freezes:
            // Making a freeze longer would let later events overtake those that wait for its end.
            if (now_ > own.frozen_until + 1ms) own.frozen_until = now_ + mishap.length;
            break;
        case node_suspended:
            suspend_node(number, mishap.length);
            break;
        case job_suspended:
            suspend_job(mishap.length);
            break;
        case partition:
            own.cut_until = std::max(own.cut_until, now_ + mishap.length);
            break;
        case link_resets:
            if (!own.link) break;
            hang_up(number, false);
            in_agent(number, [this, number](Lifecycle& agent) {
                if (!node(number).link) agent.disconnected("connection reset", now_);
            });
            break;
        case stop_signal:
            in_agent(number,
                     [this](Lifecycle& agent) { agent.stop_requested({.signal = SIGTERM, .may_leave = true}, now_); });
            break;
        case daemon_restarts:
            restart_daemon(mishap.length);
            break;
        case daemon_fails_over:
            // The election's default lease is about that share of the agents'.
            restart_daemon(dice_.up_to(scenario_.terms.heartbeat_timeout / 5), mishap.length);
            break;
        case disk_fills:
            fill_disk(mishap.length);
            break;
        case daemon_freezes:
            if (now_ > daemon_frozen_until_ + 1ms) daemon_frozen_until_ = now_ + mishap.length;
            break;
    }
}

}  // namespace dlaunch::simulation
