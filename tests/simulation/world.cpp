#include "tests/simulation/world.hpp"

#include <algorithm>
#include <csignal>
#include <iostream>

#include "common/overloaded.hpp"

namespace dlaunch::simulation {
namespace {

constexpr Duration lifetime = 1h;

std::string name_of(const JobMessage& message) {
    constexpr std::array names{"Join",      "Heartbeat",   "StoreOpened", "Probed",       "PortFreed", "RankFailed",
                               "Ended",     "StopRequest", "Fault",       "HeartbeatAck", "RollCall",  "Note",
                               "OpenStore", "Probe",       "FreePort",    "Round",        "Stop",      "Verdict",
                               "Forgotten", "Symptoms",    "Inquire",     "RankStatus",   "Query",     "Standby",
                               "Dismissed", "RankFinished"};
    static_assert(names.size() == std::variant_size_v<JobMessage>);
    std::string name = names.at(message.index());
    std::visit(
        [&](const auto& content) {
            if constexpr (requires { content.attempt; }) name += fmt::format(" {}", content.attempt);
            if constexpr (requires { content.reason; }) name += ": " + content.reason;
            if constexpr (requires { content.text; }) name += ": " + content.text;
        },
        message);
    return name;
}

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
        if (!mishap.at_attempt) at(now_ + mishap.delay, [this, mishap] { happen(mishap); });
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
        connections_[link] = {number};
        node(number).link = link;
        agent.connected({.standing = scenario_.standing_daemon, .durable = scenario_.standing_daemon}, now_);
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

void World::kill_daemon() {
    daemon_down_ = true;
    for (auto& [link, connection] : connections_) {
        connection.open_at_daemon = false;
        to_agent(link, [this, number = connection.node](Lifecycle& agent) {
            node(number).link.reset();
            agent.disconnected("connection closed", now_);
        });
    }
}

void World::restart_daemon(Duration outage) {
    if (daemon_down_) return;
    kill_daemon();
    at(now_ + outage, [this] {
        trace("the daemon is back");
        job_ = disk_.restore(now_);
        daemon_down_ = false;
        daemon_frozen_until_ = {};
        daemon_alarm_ = never;
        settle_daemon();
    });
}

void World::in_daemon(const Event& event) {
    if (daemon_down_) return;
    if (now_ <= daemon_frozen_until_) {
        at(daemon_frozen_until_ + 1ns, [this, event] { in_daemon(event); });
        return;
    }
    event();
    settle_daemon();
}

void World::daemon_hears(LinkId link, const JobMessage& message) {
    const int number = connections_.at(link).node;
    trace(fmt::format("n{} -> daemon: {}", number, name_of(message)));
    const auto* join = std::get_if<Join>(&message);
    if (join == nullptr) {
        job_.receive(link, message, now_);
    } else if (join->resuming && !job_.knows(join->agent)) {
        to_agent(link, [this](Lifecycle& agent) { agent.received(Forgotten{}, now_); });
    } else {
        Route route;
        route.peer = {Address::parse(fmt::format("10.0.0.{}", number + 1)).value_or(Address{}), 1};
        job_.join(link, *join, route, now_);
    }
}

void World::settle_daemon() {
    disk_.save(job_);
    for (const Envelope& envelope : job_.take_outbox()) {
        const int number = connections_.at(envelope.link).node;
        if (const auto* round = std::get_if<Round>(&envelope.message)) referee_.round_ordered(number, *round);
        const auto* opening = std::get_if<OpenStore>(&envelope.message);
        for (Mishap& mishap : scenario_.mishaps) {
            if (opening == nullptr || mishap.at_attempt != opening->attempt) continue;
            mishap.at_attempt.reset();
            at(now_ + mishap.delay, [this, mishap] { happen(mishap); });
        }
        to_agent(envelope.link, [this, number, message = envelope.message](Lifecycle& agent) {
            trace(fmt::format("daemon -> n{}: {}", number, name_of(message)));
            agent.received(message, now_);
        });
    }
    if (const auto& verdict = job_.verdict(); verdict && !std::exchange(decided_, true)) {
        referee_.job_ended(*verdict);
        job_decided(*verdict);
    }
    if (const TimePoint due = job_.next_deadline(); due < daemon_alarm_) {
        daemon_alarm_ = due;
        at(due, [this] {
            in_daemon([this] {
                if (now_ >= daemon_alarm_) daemon_alarm_ = never;
                job_.advance_to(now_);
            });
        });
    }
}

Join World::join_of(int number) const {
    Join join = scenario_.terms;
    join.agent = join.host = fmt::format("n{}", number);
    join.ranks = scenario_.ranks[static_cast<std::size_t>(number)];
    return join;
}

void World::start_agent(int number, const Join& join) {
    Node& own = node(number);
    own.agent.emplace(join, "the daemon", shutdown_timeout, now_);
    ++own.agents;
    own.gone = false;
    own.alarm = never;
    in_agent(number, [](Lifecycle&) {});
}

void World::in_agent(int number, const std::function<void(Lifecycle&)>& event) {
    Node& own = node(number);
    if (own.gone || !own.agent) return;
    if (now_ <= own.frozen_until) {
        at(own.frozen_until + 1ns, [this, number, event] { in_agent(number, event); });
        return;
    }
    Lifecycle& agent = *own.agent;
    event(agent);
    for (auto actions = agent.take_actions(); !actions.empty(); actions = agent.take_actions()) {
        for (const Action& action : actions) perform(number, action);
    }
    if (const TimePoint due = agent.next_deadline(); due < own.alarm) {
        own.alarm = due;
        at(due, [this, number] {
            in_agent(number, [this, number](Lifecycle& woken) {
                if (now_ >= node(number).alarm) node(number).alarm = never;
                woken.advance_to(now_);
            });
        });
    }
}

void World::perform(int number, const Action& action) {
    Node& own = node(number);
    const auto answer_later = [&](const JobMessage& answer) {
        at(now_ + dice_.up_to(scenario_.longest_delay), [this, number, answer, asked = own.agents] {
            if (node(number).agents == asked) in_agent(number, [answer](Lifecycle& agent) { agent.answer(answer); });
        });
    };
    std::visit(
        Overloaded{
            [&](const action::Send& send) {
                if (own.link)
                    to_daemon(*own.link, [this, link = *own.link, send] { daemon_hears(link, send.message); });
            },
            [&](const action::Dial&) {
                hang_up(number, false);
                at(now_ + dice_.up_to(scenario_.longest_delay),
                   [this, number, search = ++own.search] { dial(number, search); });
            },
            [&](const action::Say& say) { trace(fmt::format("n{} says: {}", number, say.text)); },
            [&](const action::Exit& exit) {
                trace(fmt::format("n{} exits {}: {}", number, exit.verdict.exit_code, exit.verdict.reason));
                referee_.agent_exited(number, exit.verdict);
                own.gone = true;
                hang_up(number, true);
                agent_exited(number, exit.verdict);
            },
            [&](const action::StopRanks& stop) {
                end_ranks_after(number, stop.signal == SIGKILL ? 0ms : dice_.up_to(shutdown_timeout), false);
            },
            [&](const OpenStore& order) { answer_later(StoreOpened{order.attempt, 1234, "token", "127.0.0.1"}); },
            [&](const Probe& order) {
                answer_later(Probed{order.attempt, order.stage, std::vector<std::string>(order.addresses.size())});
            },
            [&](const Round& round) { start_ranks(number, round); },
            [&](const Lease& lease) { set_lease(number, TimePoint{Clock::duration{lease.end}}); }, [](const auto&) {}},
        action);
}

void World::start_ranks(int number, const Round& round) {
    trace(fmt::format("n{} starts attempt {}", number, round.attempt));
    referee_.ranks_started(number, round);
    Node& own = node(number);
    own.round = round;
    own.failed = false;
    end_ranks_after(number, scenario_.work + dice_.up_to(2s), true);
    round_started(number, round);
}

void World::end_ranks_after(int number, Duration delay, bool by_themselves) {
    const std::optional<Round>& round = node(number).round;
    if (!round) return;
    at(now_ + delay, [this, number, by_themselves, attempt = round->attempt] {
        const std::optional<Round>& current = node(number).round;
        if (current && current->attempt == attempt) end_ranks(number, by_themselves);
    });
}

void World::end_ranks(int number, bool by_themselves) {
    Node& own = node(number);
    const auto round = std::exchange(own.round, std::nullopt);
    if (!round) return;
    trace(fmt::format("the ranks of n{}{}", number, by_themselves ? " finish" : " are ended"));
    referee_.ranks_ended(number, by_themselves && !own.failed);
    own.lease_end = never;
    const int stopped = by_themselves ? 0 : scenario_.ranks[static_cast<std::size_t>(number)] - (own.failed ? 1 : 0);
    in_agent(number, [this, stopped](Lifecycle& agent) { agent.ranks_ended(stopped, now_); });

    // Ranks elsewhere may notice before any agent does.
    const int other = dice_.between(0, static_cast<int>(nodes_.size()) - 1);
    if (by_themselves || !node(other).round) return;
    at(now_ + dice_.up_to(10ms), [this, other, attempt = round->attempt] {
        if (node(other).round.value_or(Round{-1}).attempt == attempt) fail_rank(other, true);
    });
}

void World::fail_rank(int number, bool lost_peer) {
    Node& own = node(number);
    if (!own.round || std::exchange(own.failed, true)) return;
    const RankFailed failure{.rank = own.round->placement.first_rank,
                             .exit_code = lost_peer ? 1 : dice_.between(1, 3),
                             .lost_peer = lost_peer};
    in_agent(number, [this, failure](Lifecycle& agent) { agent.rank_failed(failure, now_); });
    if (scenario_.ranks[static_cast<std::size_t>(number)] == 1) end_ranks(number, false);
}

void World::set_lease(int number, TimePoint end) {
    node(number).lease_end = end;
    at(end, [this, number] {
        if (!node(number).round || now_ < node(number).lease_end) return;
        in_agent(number, [this](Lifecycle& agent) { agent.lease_ran_out(now_); });
        end_ranks(number, false);
    });
}

void World::happen(const Mishap& mishap) {
    using enum Mishap::Kind;
    const int number = mishap.node;
    Node& own = node(number);
    if (!own.agent || own.gone) return;
    constexpr std::array names{"a rank fails",      "the agent is killed", "the host dies",
                               "the agent freezes", "a partition",         "the link resets",
                               "a stop signal",     "the daemon freezes",  "the daemon is killed"};
    trace(fmt::format("*** n{}: {} ({})", number, names.at(static_cast<std::size_t>(mishap.kind)),
                      describe(mishap.length)));
    referee_.mishap(mishap.kind, number);
    switch (mishap.kind) {
        case rank_fails:
            fail_rank(number, false);
            break;
        case agent_killed:
        case host_dies:
            own.gone = true;
            end_ranks(number, false);
            if (mishap.kind == agent_killed) hang_up(number, true);
            break;
        case agent_freezes:
            // Making a freeze longer would let later events overtake those that wait for its end.
            if (now_ > own.frozen_until + 1ms) own.frozen_until = now_ + mishap.length;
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
        case daemon_freezes:
            if (now_ > daemon_frozen_until_ + 1ms) daemon_frozen_until_ = now_ + mishap.length;
            break;
    }
}

}  // namespace dlaunch::simulation
