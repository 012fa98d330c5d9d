#pragma once

// Made-up traces, in the form that the hook gives.

#include <string>
#include <vector>

#include "common/protocol/rank_status.hpp"
#include "common/text.hpp"

namespace dlaunch {

inline Collective collective(std::string group, std::int64_t number, std::string operation = "all_reduce",
                             std::int64_t elements = 16) {
    return {.group = std::move(group),
            .backend = "gloo",
            .number = number,
            .operation = std::move(operation),
            .tensors = fmt::format("Float[{}]", elements),
            .elements = elements};
}

inline Collective finished(Collective collective) {
    collective.finished = true;
    return collective;
}

/// Ranks on n1 that are all in group "0", have finished its collective 4, and have been at work since for a minute.
struct TracedJob {
    explicit TracedJob(int size) {
        for (int rank = 0; rank < size; ++rank) {
            status.ranks.push_back({.rank = rank,
                                    .life = RankState::Life::running,
                                    .host = "n1",
                                    .pid = 100 + rank,
                                    .stack = "load (data.py:1)"});
            status.traces.push_back({.rank = rank,
                                     .number = rank,
                                     .pid = 100 + rank,
                                     .answered = true,
                                     .quiet_for = 1min,
                                     .groups = {{"0", "default_pg", size}},
                                     .collectives = {finished(collective("0", 4))}});
        }
    }

    RankTrace& trace(int rank) { return status.traces.at(static_cast<std::size_t>(rank)); }
    RankState& state(int rank) { return status.ranks.at(static_cast<std::size_t>(rank)); }

    void add_group(const std::string& name, const std::vector<int>& ranks) {
        for (const int rank : ranks) trace(rank).groups.push_back({name, "undefined", static_cast<int>(ranks.size())});
    }

    /// In a call without a record.
    void wait(const std::vector<int>& ranks, const std::string& place = "step (train.py:2)") {
        for (const int rank : ranks) {
            trace(rank).waiting = true;
            state(rank).stack = place;
        }
    }

    /// Behind whatever they wait in already.
    void wait_in(const std::vector<int>& ranks, const Collective& awaited) {
        wait(ranks);
        for (const int rank : ranks) trace(rank).collectives.push_back(awaited);
    }

    RankStatus status;
};

}  // namespace dlaunch
