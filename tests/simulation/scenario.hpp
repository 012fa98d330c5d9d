#pragma once

#include <random>
#include <vector>

#include "common/protocol/job_messages.hpp"

namespace dlaunch::simulation {

/// The standard's distributions differ between libraries, and a seed must replay anywhere.
class Dice {
public:
    explicit Dice(std::uint64_t seed) : engine_{seed} {}

    int between(int least, int most) {
        return least + static_cast<int>(engine_() % static_cast<std::uint64_t>(most - least + 1));
    }
    bool one_in(int count) { return between(1, count) == 1; }
    Duration up_to(Duration most) { return Duration{between(1, static_cast<int>(most.count()))}; }

private:
    std::mt19937_64 engine_;
};

struct Mishap {
    enum class Kind {
        rank_fails,
        agent_killed,
        host_dies,
        agent_freezes,
        partition,
        link_resets,
        stop_signal,
        keeper_killed,
        /// A rank is killed, and its agent a moment later.
        node_torn_down,
        daemon_freezes,
        /// The agent, the keeper and the ranks stand still.
        node_suspended,
        /// So do those of every node, the launcher and an embedded daemon.
        job_suspended,
        // Those that need a standing daemon.
        daemon_restarts,
        disk_fills,
        // Those of a world in which nodes are evicted.
        gpu_fails,
        evicted_by_hand,
        restarted_by_hand,
        /// A standby takes over. The old leader's connections stay silent for the mishap's length.
        daemon_fails_over
    };
    Kind kind = Kind::rank_fails;
    int node = 0;
    /// From the start; or, with `at_attempt`, from when the daemon begins that attempt.
    Duration delay{};
    std::optional<int> at_attempt;
    Duration length{};
    /// It comes the moment that the node's agent starts.
    bool at_start = false;
};

/// One job, and all that will go wrong with it.
struct Scenario {
    explicit Scenario(Dice& dice);

    bool standing_daemon = false;
    /// What every agent's options give.
    Join terms;
    bool node_ranks_given = false;
    /// When each agent starts, and how many ranks it has.
    std::vector<Duration> starts;
    std::vector<int> ranks;
    /// How long an attempt takes if it is left alone.
    Duration work{};
    Duration longest_delay{};
    /// How long a keeper may need to kill its ranks.
    Duration longest_kill{};
    std::vector<Mishap> mishaps;

private:
    void choose_mishaps(Dice& dice);
    /// Takes a copy of the dice, so that the other worlds are the same with and without it.
    void choose_evictions(Dice dice);
    void choose_failovers(Dice dice);
};

struct LauncherMishap {
    enum class Kind { link_resets, link_resets_unnoticed, twin_arrives, stop_signal, kill_request, launcher_killed };
    Kind kind = Kind::link_resets;
    int node = 0;
    Duration delay{};
};

/// What goes wrong with the launcher of a Scenario's job, besides.
struct LauncherScenario {
    /// Drops the scenario's agents that a launcher would not start.
    LauncherScenario(Dice& dice, Scenario& scenario);

    enum class Starter { works, fails, never_calls, never_ends, enters_no_directory };
    /// One for each node.
    std::vector<Starter> starters;
    std::vector<LauncherMishap> mishaps;
    /// When --warn-before is due, in a job that has it and --requeue.
    std::optional<Duration> until_warning;
};

}  // namespace dlaunch::simulation
