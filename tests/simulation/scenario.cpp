#include "tests/simulation/scenario.hpp"

#include <array>

namespace dlaunch::simulation {

Scenario::Scenario(Dice& dice)
    : standing_daemon{dice.one_in(2)},
      terms{.members = dice.between(1, 5),
            .max_restarts = dice.between(0, 3),
            .heartbeat_timeout = 8s,
            .join_timeout = 100s},
      node_ranks_given{dice.one_in(2)},
      work{dice.up_to(dice.one_in(4) ? 10s : 90s)},
      longest_delay{dice.one_in(3) ? 800ms : 5ms},
      longest_kill{dice.one_in(3) ? 1900ms : 20ms} {
    Recovery& recovery = terms.recovery;
    if (terms.members > 1 && dice.one_in(2)) {
        recovery.least_members = dice.between(1, terms.members - 1);
        if (dice.one_in(4)) recovery.member_multiple = 2;
    }
    if (dice.one_in(3)) recovery.spares = dice.between(1, 2);
    if (dice.one_in(5)) recovery.no_restart_on = {2};

    // Some are spares that nobody expects.
    const int agents = terms.members + recovery.spares + (dice.one_in(4) ? 1 : 0);
    for (int node = 0; node < agents; ++node) {
        starts.push_back(dice.up_to(dice.one_in(5) ? 40s : 1s));
        ranks.push_back(dice.between(1, 3));
    }
    choose_mishaps(dice);
    choose_evictions(dice);
    choose_failovers(dice);
}

void Scenario::choose_failovers(Dice dice) {
    if (!standing_daemon || !dice.one_in(3)) return;
    for (int count = dice.between(1, 2); count > 0; --count) {
        // The old leader was killed, or else it is frozen or cut off, and agents leave it once they find its successor.
        const Duration silence = dice.one_in(3) ? 0s : dice.up_to(terms.heartbeat_timeout / 3);
        const bool in_a_start = dice.one_in(2);
        mishaps.push_back({Mishap::Kind::daemon_fails_over, 0, dice.up_to(in_a_start ? 4 * longest_delay : work),
                           dice.between(0, 1), silence});
    }
}

void Scenario::choose_evictions(Dice dice) {
    using enum Mishap::Kind;
    if (!dice.one_in(5)) return;
    terms.recovery.max_node_failures = dice.between(1, 2);
    const int agents = static_cast<int>(starts.size());
    const int bad_node = dice.between(0, agents - 1);
    for (int attempt = dice.between(0, 3) - 1; attempt >= 0; --attempt)
        mishaps.push_back({rank_fails, bad_node, dice.up_to(work), attempt});
    for (int count = dice.between(0, 3); count > 0; --count) {
        constexpr std::array kinds{gpu_fails, evicted_by_hand, evicted_by_hand, restarted_by_hand};
        const Mishap::Kind kind = kinds.at(static_cast<std::size_t>(dice.between(0, 3)));
        const Duration delay = dice.up_to(dice.one_in(2) ? work : 4 * longest_delay);
        mishaps.push_back({kind, dice.between(0, agents - 1), delay, dice.between(0, 2)});
    }
}

void Scenario::choose_mishaps(Dice& dice) {
    const int agents = static_cast<int>(starts.size());
    for (int count = dice.between(0, 5); count > 0; --count) {
        Mishap mishap{dice.one_in(4) ? Mishap::Kind::rank_fails
                                     : static_cast<Mishap::Kind>(dice.between(0, standing_daemon ? 13 : 11)),
                      dice.between(0, agents - 1), dice.up_to(100s), std::nullopt,
                      dice.up_to(dice.one_in(2) ? 40s : 9s)};
        if (mishap.kind == Mishap::Kind::disk_fills && dice.one_in(2)) mishap.length = 24h;
        if (mishap.kind == Mishap::Kind::job_suspended && dice.one_in(2)) mishap.length = dice.up_to(5min);
        // The few messages in which a round forms would hardly ever be hit by chance.
        if (dice.one_in(2)) {
            mishap.at_attempt = dice.between(0, 2);
            mishap.delay = dice.up_to(4 * longest_delay);
        }
        mishaps.push_back(mishap);
        // What happens to a node while it is out of the job is as rare.
        if (mishap.kind == Mishap::Kind::partition && dice.one_in(3)) {
            mishap.kind = Mishap::Kind::keeper_killed;
            mishap.delay += dice.up_to(mishap.length);
            mishaps.push_back(mishap);
        }
    }
    // An agent that is cut off from its start may come when its job has long ended.
    if (dice.one_in(6)) {
        mishaps.push_back({.kind = Mishap::Kind::partition,
                           .node = dice.between(0, agents - 1),
                           .length = dice.up_to(90s),
                           .at_start = true});
    }
}

LauncherScenario::LauncherScenario(Dice& dice, Scenario& scenario) {
    const int nodes = scenario.terms.members + scenario.terms.recovery.spares;
    scenario.starts.resize(static_cast<std::size_t>(nodes));
    for (Mishap& mishap : scenario.mishaps) mishap.node %= nodes;

    for (int node = 0; node < nodes; ++node)
        starters.push_back(dice.one_in(10) ? static_cast<Starter>(dice.between(1, 4)) : Starter::works);
    for (int count = dice.between(0, 2); count > 0; --count) {
        // Half of them come while the agents gather.
        mishaps.push_back({static_cast<LauncherMishap::Kind>(dice.between(0, 5)), dice.between(0, nodes - 1),
                           dice.up_to(dice.one_in(2) ? 100s : 5s)});
    }
    // A copy, so that the other worlds are the same with and without it.
    if (Dice own = dice; own.one_in(4)) until_warning = own.up_to(2 * scenario.work);
}

}  // namespace dlaunch::simulation
