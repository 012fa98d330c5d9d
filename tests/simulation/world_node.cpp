// A world's nodes: the real Lifecycle, and stand-ins for the keeper and the ranks.

#include <csignal>

#include "common/failure.hpp"
#include "common/overloaded.hpp"
#include "tests/simulation/world.hpp"

namespace dlaunch::simulation {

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
    own.started = now_;
    own.has_keeper = true;
    referee_.agent_started(number);
    own.gone = false;
    own.watch = {};
    own.alarm = never;
    for (const Mishap& mishap : scenario_.mishaps) {
        if (mishap.at_start && mishap.node == number && own.agents == 1) happen(mishap);
    }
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
    if (const Duration pause = own.watch.woke(now_); pause > Duration::zero()) agent.resumed(pause, now_);
    event(agent);
    for (auto actions = agent.take_actions(); !actions.empty(); actions = agent.take_actions()) {
        for (const Action& action : actions) perform(number, action);
    }
    set_alarm(own.watch, own.alarm, agent.next_deadline(), [this, number] {
        in_agent(number, [this, number](Lifecycle& woken) {
            if (now_ >= node(number).alarm) node(number).alarm = never;
            woken.advance_to(now_);
        });
    });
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
                    to_daemon(*own.link,
                              [this, link = *own.link, send, sent = now_] { daemon_hears(link, send.message, sent); });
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
                if (stop.signal == SIGKILL) {
                    end_ranks_after(number, time_to_kill(), false);
                } else {
                    end_ranks_unless_paused(number, dice_.up_to(shutdown_timeout), false);
                }
            },
            [&](const OpenStore& order) { answer_later(StoreOpened{order.attempt, 1234, "token", "127.0.0.1"}); },
            [&](const Probe& order) {
                answer_later(Probed{order.attempt, order.stage, std::vector<std::string>(order.addresses.size())});
            },
            [&](const Round& round) { start_ranks(number, round); },
            [&](const Lease& lease) {
                own.lease.renew(TimePoint{Clock::duration{lease.end}}, lease.length, lease.may_hold);
                enforce_lease(number);
            },
            [](const auto&) {}},
        action);
}

void World::start_ranks(int number, const Round& round) {
    trace(fmt::format("n{} starts attempt {}", number, round.attempt));
    referee_.ranks_started(number, round);
    Node& own = node(number);
    own.round = round;
    own.failed = false;
    end_ranks_unless_paused(number, scenario_.work + dice_.up_to(2s), true);
    round_started(number, round);
}

void World::end_ranks_after(int number, Duration delay, bool by_themselves) {
    at(now_ + delay, ending_of_ranks(number, by_themselves));
}

void World::end_ranks_unless_paused(int number, Duration delay, bool by_themselves) {
    at(now_ + delay, [this, number, ending = ending_of_ranks(number, by_themselves)] { in_ranks(number, ending); });
}

World::Event World::ending_of_ranks(int number, bool by_themselves) {
    return [this, number, by_themselves, attempt = node(number).round.value_or(Round{-1}).attempt] {
        const std::optional<Round>& current = node(number).round;
        if (current && current->attempt == attempt) end_ranks(number, by_themselves);
    };
}

void World::in_ranks(int number, Event event) {
    if (auto& later = node(number).paused) {
        later->push_back(std::move(event));
    } else {
        event();
    }
}

void World::end_ranks(int number, bool by_themselves) {
    Node& own = node(number);
    const auto round = std::exchange(own.round, std::nullopt);
    if (!round) return;
    trace(fmt::format("the ranks of n{}{}", number, by_themselves ? " finish" : " are ended"));
    referee_.ranks_ended(number, by_themselves && !own.failed);
    own.lease = {};
    own.paused.reset();
    const int stopped = by_themselves ? 0 : scenario_.ranks[static_cast<std::size_t>(number)] - (own.failed ? 1 : 0);
    in_agent(number, [this, stopped](Lifecycle& agent) { agent.ranks_ended(stopped, now_); });

    // Ranks elsewhere may notice before any agent does.
    const int other = dice_.between(0, static_cast<int>(nodes_.size()) - 1);
    if (by_themselves || !node(other).round) return;
    at(now_ + dice_.up_to(10ms), [this, other, attempt = round->attempt] {
        in_ranks(other, [this, other, attempt] {
            if (node(other).round.value_or(Round{-1}).attempt == attempt)
                fail_rank(other, {.exit_code = 1, .lost_peer = true, .timed_out = other % 2 == 1});
        });
    });
}

void World::fail_rank(int number, RankFailed failure) {
    Node& own = node(number);
    if (!own.round || std::exchange(own.failed, true)) return;
    failure.rank = own.round->placement.first_rank;
    in_agent(number, [this, failure](Lifecycle& agent) { agent.rank_failed(failure, now_); });
    if (scenario_.ranks[static_cast<std::size_t>(number)] == 1) end_ranks(number, false);
}

void World::enforce_lease(int number) {
    Node& own = node(number);
    if (!own.has_keeper || now_ < own.suspended_until) return;
    if (const TimePoint change = own.lease.next_change(now_); change != never)
        at(change, [this, number] { enforce_lease(number); });
    if (!own.round) return;
    switch (own.lease.state(now_)) {
        case RankLease::State::valid:
            if (!own.paused) break;
            trace(fmt::format("the ranks of n{} run again", number));
            referee_.ranks_continued(number);
            for (const Event& event : *own.paused) at(now_, [this, number, event] { in_ranks(number, event); });
            own.paused.reset();
            break;
        case RankLease::State::held:
            pause_ranks(number);
            break;
        case RankLease::State::over:
            end_ranks_after(number, time_to_kill(), false);
            in_agent(number, [this](Lifecycle& agent) { agent.lease_ran_out(now_); });
            break;
    }
}

void World::pause_ranks(int number) {
    Node& own = node(number);
    if (!own.round || own.paused) return;
    own.paused.emplace();
    referee_.ranks_paused(number);
}

/// As when its cgroup is frozen, so that not even the keeper wakes.
void World::suspend_node(int number, Duration length) {
    Node& own = node(number);
    own.frozen_until = own.suspended_until = now_ + length;
    pause_ranks(number);
    at(own.suspended_until, [this, number] {
        node(number).lease.suspended(now_);
        enforce_lease(number);
    });
}

void World::kill_agent(int number) {
    Node& own = node(number);
    own.gone = true;
    // The keeper of fenced ranks holds the link until it has killed them.
    if (!own.round || !own.lease.exists()) hang_up(number, true);
    at(now_ + time_to_kill(), [this, number] {
        end_ranks(number, false);
        hang_up(number, true);
    });
}

void World::kill_keeper(int number) {
    node(number).has_keeper = false;
    in_agent(number, [this, number](Lifecycle& agent) {
        referee_.keeper_missed(number);
        agent.fault({exit_code::cannot_run, fmt::format("the keeper on n{} was killed", number)}, now_);
        end_ranks_after(number, time_to_kill(), false);
    });
}

}  // namespace dlaunch::simulation
