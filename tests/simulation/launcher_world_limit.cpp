// The time limit of a launcher's job: the real TimeLimit, and ranks that save and exit at its warning.

#include "tests/simulation/launcher_world.hpp"

namespace dlaunch::simulation {
namespace {

constexpr Duration warning = 60s;
constexpr Duration longest_save = 5s;

}  // namespace

void LauncherWorld::follow_time_limit(Duration until_warning) {
    limit_.emplace(TimeLimitPolicy{.warn_before = warning, .requeues = 1}, 1, now_);
    limit_->heard({.time_left = until_warning + warning}, now_);
    at(limit_->warning_time(), [this] { take_limits_step(); });
    at(now_ + until_warning + warning, [this] { launcher_referee_.limit_reached(); });
}

void LauncherWorld::take_limits_step() {
    in_launcher([this](LauncherLifecycle& launcher) {
        at(now_ + 250ms, [this] { take_limits_step(); });
        if (!limit_) return;
        const TimeLimit::Step step = limit_->take_step(launcher.state(), launcher.progress().attempt, now_);
        if (step == TimeLimit::Step::signal_ranks) {
            trace("the launcher warns the ranks");
            launcher_referee_.warned();
            for (const auto& [link, wire] : wires_) send_to_agent(link, SignalRanks{limit_->policy().signal});
        } else if (step == TimeLimit::Step::stop_job) {
            trace("the launcher stops the job for its time limit");
            disturb_all(Mishap::Kind::stop_signal);
            launcher_referee_.told_to_stop(TimeLimit::stop_request(), now_);
            launcher.stop_requested(TimeLimit::stop_request(), now_);
        }
    });
}

void LauncherWorld::warn_ranks(int number) {
    const std::optional<Round>& round = node(number).round;
    if (!round || !saving_attempts_.insert(round->attempt).second) return;
    // They agree on it, as those of the recipes do.
    for (int other = 0; other < std::ssize(nodes_); ++other) save_if_warned(other);
}

void LauncherWorld::save_if_warned(int number) {
    const std::optional<Round>& round = node(number).round;
    if (round && saving_attempts_.contains(round->attempt))
        end_ranks_unless_paused(number, dice_.up_to(longest_save), true);
}

}  // namespace dlaunch::simulation
