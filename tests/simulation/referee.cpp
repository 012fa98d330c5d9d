#include "tests/simulation/referee.hpp"

#include <algorithm>

namespace dlaunch::simulation {
namespace {

using enum Mishap::Kind;

JobSize size_of(const Join& terms) {
    const Recovery& recovery = terms.recovery;
    return {recovery.elastic() ? recovery.least_members : terms.members, terms.members, recovery.member_multiple};
}

}  // namespace

void Referee::keeper_missed(int node) {
    keeperless_.insert(node);
    last_node_left_ |= std::ranges::all_of(joined_, [&](int other) { return disturbed_.contains(other); });
}

void Referee::second_job_started(int node, TimePoint started_by, bool by_launcher) {
    require(!by_launcher && (!formed_ || started_by + 1ms >= *formed_), "one launch becomes two jobs, on node {}",
            node);
    disturbed_.insert(node);
}

void Referee::gathering_replaced(int node) const {
    require(formings_.empty(), "a job that has had a round is forgotten for node {}", node);
}

void Referee::round_ordered(int node, const Round& round) {
    if (!rounds_.contains(round.attempt)) formed_ = formings_.at(round.attempt);
    const Placement& placement = round.placement;
    RoundRecord& record = rounds_.try_emplace(round.attempt, RoundRecord{round}).first->second;
    require(placement.world_size == record.first.placement.world_size && round.restarts == record.first.restarts,
            "nodes differ about attempt {}", round.attempt);
    for (int index = 0; index < scenario_.ranks.at(static_cast<std::size_t>(node)); ++index) {
        const int rank = placement.first_rank + index;
        require(record.holders.try_emplace(rank, node).first->second == node, "rank {} is held twice", rank);
    }
    require(!barred_from_.contains(node) || round.attempt < barred_from_.at(node),
            "node {} was evicted by hand, and is back in attempt {}", node, round.attempt);
    const JobSize size = size_of(scenario_.terms);
    require(placement.nodes >= size.least && placement.nodes <= size.most && placement.nodes % size.multiple == 0,
            "a round has {} nodes", placement.nodes);

    require(round.restarts <= scenario_.terms.max_restarts, "the budget of restarts is exceeded");
    require(round.restarts == 0 || mishaps_.contains(rank_fails) || !disturbed_.empty(),
            "a restart was spent for nothing");
    const int failures = mishaps_.contains(rank_fails) ? mishaps_.at(rank_fails) : 0;
    require(!scenario_.terms.recovery.expects_losses() || outage_ || round.restarts <= failures,
            "a restart was spent on a node");
    const bool fixed = !scenario_.terms.recovery.elastic() && disturbed_.empty() && !outage_;
    const int by_hand = mishaps_.contains(restarted_by_hand) ? mishaps_.at(restarted_by_hand) : 0;
    const int for_free = rounds() - 1 - round.restarts;
    require(!fixed || (for_free >= 0 && for_free <= by_hand), "a restart was not counted");
    const bool has_only_failed_over = mishaps_ == decltype(mishaps_){{daemon_fails_over, 1}};
    require(
        !has_only_failed_over || scenario_.terms.recovery.elastic() || scenario_.longest_delay > 100ms || rounds() == 1,
        "a failover has restarted the job");
}

void Referee::ranks_started(int node, const Round& round) {
    for (const auto& [other, attempt] : running_) {
        // A node that stands still while it is out of touch cannot kill its ranks. They must never run again.
        if (other != node && paused_.contains(other) && disturbed_.contains(other)) continue;
        require(attempt == round.attempt && other != node,
                "two rounds run at once: node {} starts attempt {} while node {} runs attempt {}", node, round.attempt,
                other, attempt);
    }
    require(!keeperless_.contains(node), "node {} takes part in attempt {} without a keeper", node, round.attempt);
    require(!has_succeeded(), "node {} starts ranks after the job has succeeded", node);
    const auto record = rounds_.find(round.attempt);
    require(record->second.started.insert(node).second, "node {} starts attempt {} twice", node, round.attempt);
    require(
        std::all_of(std::next(record), rounds_.end(), [](const auto& later) { return later.second.started.empty(); }),
        "attempt {} starts after a later one", round.attempt);
    running_[node] = round.attempt;
}

void Referee::ranks_continued(int node) {
    const int attempt = running_.at(node);
    require(std::all_of(rounds_.upper_bound(attempt), rounds_.end(),
                        [](const auto& later) { return later.second.started.empty(); }),
            "two rounds run at once: node {} goes on with attempt {} after a later one has begun", node, attempt);
    paused_.erase(node);
}

void Referee::ranks_ended(int node, bool completed) {
    paused_.erase(node);
    if (completed) rounds_.at(running_.at(node)).completed.insert(node);
    running_.erase(node);
}

void Referee::mishap(Mishap::Kind kind, int node) {
    ++mishaps_[kind];
    if (kind == daemon_freezes || kind == daemon_restarts || kind == disk_fills || kind == daemon_fails_over) {
        outage_ = true;
    } else if (kind == gpu_fails) {
        ++mishaps_[rank_fails];
        node_may_be_barred(node);
    } else if (kind != rank_fails && kind != job_suspended && kind != evicted_by_hand && kind != restarted_by_hand) {
        disturbed_.insert(node);
    }
}

void Referee::outcome_saved(const std::optional<Verdict>& verdict) {
    require(!verdict_ || (verdict && verdict->exit_code == verdict_->exit_code), "the job's outcome has changed");
    if (std::exchange(verdict_, verdict) || !verdict || verdict->exit_code != 0) return;
    require(!rounds_.empty(), "the job succeeded without a round");
    const RoundRecord& last = rounds_.rbegin()->second;
    require(std::ssize(last.completed) == last.first.placement.nodes, "the job succeeded, but not all its ranks did");
}

void Referee::agent_exited(int node, const Verdict& verdict) {
    require(!running_.contains(node), "node {} exits and leaves its ranks", node);
    exits_[node] = verdict;
}

void Referee::check_whole(const RoundRecord& round) {
    // A node whose link was down at that moment is never told.
    std::set<int> nodes;
    for (const auto& [rank, node] : round.holders) nodes.insert(node);
    const Placement& placement = round.first.placement;
    require(round.holders.rbegin()->first < placement.world_size &&
                (std::ssize(nodes) < placement.nodes || std::ssize(round.holders) == placement.world_size),
            "the ranks of attempt {} are not 0 to {}", round.first.attempt, placement.world_size - 1);
}

void Referee::check_order(const RoundRecord& before, const RoundRecord& after) const {
    const auto survivors = [&](const RoundRecord& round, const RoundRecord& other) {
        std::vector<int> nodes;
        for (const auto& [rank, node] : round.holders) {
            const bool in_both =
                std::ranges::any_of(other.holders, [held = node](const auto& entry) { return entry.second == held; });
            if (in_both && !disturbed_.contains(node) && (nodes.empty() || nodes.back() != node)) nodes.push_back(node);
        }
        return nodes;
    };
    // In between, a node may have been left out to keep a multiple, or lost with a frozen daemon.
    if (after.first.attempt != before.first.attempt + 1 || outage_) return;
    require(survivors(before, after) == survivors(after, before), "survivors changed their order");
}

bool Referee::disk_stays_full() const {
    return mishaps_.contains(disk_fills) && std::ranges::any_of(scenario_.mishaps, [&](const Mishap& mishap) {
               return mishap.kind == disk_fills && mishap.length > scenario_.terms.join_timeout;
           });
}

bool Referee::should_succeed() const {
    const Join& terms = scenario_.terms;
    const int failures = mishaps_.contains(rank_fails) ? mishaps_.at(rank_fails) : 0;
    const int sound = static_cast<int>(scenario_.starts.size() - disturbed_.size());
    if (mishaps_.contains(stop_signal) || disk_stays_full() || last_node_left_ ||
        (outage_ && !scenario_.standing_daemon))
        return false;
    if (failures > 0 && (failures > terms.max_restarts || !terms.recovery.no_restart_on.empty())) return false;
    return disturbed_.empty() || (terms.recovery.elastic() && size_of(terms).usable(sound) > 0);
}

bool Referee::has_only_restarted() const {
    return std::ranges::all_of(
        mishaps_, [](const auto& entry) { return entry.first == rank_fails || entry.first == restarted_by_hand; });
}

void Referee::world_ended(const std::vector<int>& agents_left) const {
    require(agents_left.empty() && running_.empty(),
            "long after the last mishap, the job neither runs nor ends on nodes {}", number_ranges(agents_left));
    for (auto round = rounds_.begin(); round != rounds_.end(); ++round) {
        check_whole(round->second);
        if (round != rounds_.begin()) check_order(std::prev(round)->second, round->second);
    }
}

bool Referee::is_sole_witness(int node) const {
    return scenario_.terms.members == 1 && !rounds_.empty() && rounds_.rbegin()->second.completed.contains(node) &&
           exits_.at(node).exit_code == 0;
}

bool Referee::has_succeeded() const {
    return (verdict_ && verdict_->exit_code == 0) ||
           std::ranges::any_of(exits_, [&](const auto& exit) { return is_sole_witness(exit.first); });
}

void Referee::check_outcome() const {
    require(!should_succeed() || has_succeeded(), "the job could have succeeded, but: {}",
            verdict_ ? verdict_->reason : "it has no verdict");

    for (const auto& [node, exit] : exits_) {
        const bool agrees = verdict_ && exit.exit_code == verdict_->exit_code;
        const bool took_part =
            std::ranges::any_of(rounds_, [at = node](const auto& round) { return round.second.started.contains(at); });
        const bool heard_all =
            took_part && !disturbed_.contains(node) && (!outage_ || scenario_.standing_daemon) && !disk_stays_full();
        const bool must_agree = exit.of_job || heard_all || exit.exit_code == 0;

        require(agrees || !must_agree || is_sole_witness(node), "node {} exits {} ({}), which is not the job's outcome",
                node, exit.exit_code, exit.reason);
    }
}

}  // namespace dlaunch::simulation
