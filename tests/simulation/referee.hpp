#pragma once

#include <map>
#include <set>
#include <stdexcept>

#include "common/text.hpp"
#include "rendezvousd/job/job.hpp"
#include "tests/simulation/scenario.hpp"

namespace dlaunch::simulation {

struct Violation : std::runtime_error {
    using std::runtime_error::runtime_error;
};

template <class... Values>
void require(bool holds, fmt::format_string<Values...> violation, Values&&... values) {
    if (!holds) throw Violation{fmt::format(violation, std::forward<Values>(values)...)};
}

/// Watches what really happens in a world, and throws a Violation when one of the protocol's promises is broken.
class Referee {
public:
    explicit Referee(const Scenario& scenario) : scenario_{scenario} {}

    void agent_started(int node) { keeperless_.erase(node); }
    void joined(int node) { joined_.insert(node); }
    /// The node's agent has noticed that its keeper is dead.
    void keeper_missed(int node);
    /// The daemon has taken an agent for the first of a new job. `started_by`: the earliest that it could know of.
    void second_job_started(int node, TimePoint started_by, bool by_launcher);
    void gathering_replaced(int node) const;
    /// The order that shows it may be repeated on a new link.
    void round_formed(int attempt, TimePoint now) { formings_.try_emplace(attempt, now); }
    void round_ordered(int node, const Round& round);
    void ranks_started(int node, const Round& round);
    void ranks_paused(int node) { paused_.insert(node); }
    void ranks_continued(int node);
    void ranks_ended(int node, bool completed);
    void mishap(Mishap::Kind kind, int node);
    void node_may_be_barred(int node) { disturbed_.insert(node); }
    /// The daemon has saved the node's eviction by hand, which holds from that attempt on.
    void node_barred(int node, int attempt) { barred_from_.try_emplace(node, attempt); }
    /// After every step of the daemon that has reached its disk.
    void outcome_saved(const std::optional<Verdict>& verdict);
    void agent_exited(int node, const Verdict& verdict);
    /// Long after the last mishap.
    void world_ended(const std::vector<int>& agents_left) const;
    /// Then too, for agents that each decide their own exit code.
    void check_outcome() const;

    /// No mishap so far is one that the job's options do not let it survive.
    [[nodiscard]] bool should_succeed() const;
    /// Nothing but failed ranks and `dlaunchctl restart` has befallen the job.
    [[nodiscard]] bool has_only_restarted() const;
    /// The daemon has said so, or the only node of the job has seen it.
    [[nodiscard]] bool has_succeeded() const;
    [[nodiscard]] const std::optional<Verdict>& verdict() const { return verdict_; }
    [[nodiscard]] int next_attempt() const { return formings_.empty() ? 0 : formings_.rbegin()->first + 1; }
    [[nodiscard]] int rounds() const { return static_cast<int>(rounds_.size()); }

private:
    struct RoundRecord {
        Round first;
        /// The node that holds each rank.
        std::map<int, int> holders;
        std::set<int> started;
        std::set<int> completed;
    };

    static void check_whole(const RoundRecord& round);
    void check_order(const RoundRecord& before, const RoundRecord& after) const;
    [[nodiscard]] bool disk_stays_full() const;
    /// The only node of a job needs no daemon to know that it succeeded.
    [[nodiscard]] bool is_sole_witness(int node) const;

    const Scenario& scenario_;
    std::map<int, RoundRecord> rounds_;
    /// The attempt whose ranks live on each node.
    std::map<int, int> running_;
    /// Nodes whose ranks are suspended, or held by their keeper.
    std::set<int> paused_;
    std::set<int> disturbed_;
    std::map<int, int> barred_from_;
    std::set<int> joined_;
    std::set<int> keeperless_;
    std::map<int, TimePoint> formings_;
    /// When the latest round that was ordered had formed.
    std::optional<TimePoint> formed_;
    /// A job whose last node leaves does not wait for those that have yet to come.
    bool last_node_left_ = false;
    bool outage_ = false;
    std::map<Mishap::Kind, int> mishaps_;
    std::optional<Verdict> verdict_;
    std::map<int, Verdict> exits_;
};

}  // namespace dlaunch::simulation
