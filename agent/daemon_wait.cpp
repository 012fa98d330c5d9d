#include "agent/daemon_wait.hpp"

#include <algorithm>
#include <utility>

#include "common/failure.hpp"
#include "common/suspension_watch.hpp"

namespace dlaunch {
namespace {

constexpr Duration first_note = 2s;
constexpr Duration note_interval = 5s;
/// How long a node whose ranks have succeeded waits for the others before it says so.
constexpr Duration long_wait = 60s;
constexpr Duration exit_notice_timeout = 2s;

}  // namespace

DaemonWait::DaemonWait(const Join& join, std::string daemon_name, TimePoint now)
    : host_{join.host},
      daemon_name_{std::move(daemon_name)},
      join_timeout_{join.join_timeout},
      heartbeat_timeout_{join.heartbeat_timeout},
      started_{now},
      give_up_at_{now + limit(join.fault ? Need::notice : Need::order)},
      next_note_{join.fault ? never : now + first_note} {}

Duration DaemonWait::limit(Need need) const {
    if (need == Need::notice) return exit_notice_timeout;
    return need == Need::record ? std::min(heartbeat_timeout_, join_timeout_) : join_timeout_;
}

void DaemonWait::await_first_order(TimePoint now) {
    give_up_at_ = started_ + join_timeout_;
    next_note_ = now + first_note;
}

void DaemonWait::await_return(Need need, TimePoint now) {
    lost_since_ = std::min(lost_since_, now);
    give_up_at_ = lost_since_ + limit(need);
    if (need == Need::order) next_note_ = now + first_note;
}

void DaemonWait::await_notice(TimePoint now) { give_up_at_ = std::min(give_up_at_, now + limit(Need::notice)); }

void DaemonWait::await_other_nodes(TimePoint now) { next_note_ = now + long_wait; }

void DaemonWait::heard(const JobMessage& message) {
    lost_since_ = never;
    if (is_order(message) || std::holds_alternative<RollCall>(message)) delay_.reset();
}

bool DaemonWait::delayed(const Delayed& delay, TimePoint now) {
    if (!delay_) delayed_since_ = now;
    const bool is_news = !delay_ || delay_->reason != delay.reason;
    delay_ = delay;
    return is_news;
}

void DaemonWait::postpone(Duration pause) {
    postpone_by(pause, started_, give_up_at_, next_note_, lost_since_, delayed_since_);
}

TimePoint DaemonWait::end_of_delay(Need need, bool ranks_run) const {
    if (!delay_ || (ranks_run && !delay_->ends_ranks)) return never;
    return delayed_since_ + limit(ranks_run ? Need::order : need);
}

std::string DaemonWait::take_note(const std::optional<std::string>& error, TimePoint now) {
    next_note_ = error ? now + note_interval : never;
    return error ? fmt::format("{} is waiting for {} ({})", host_, daemon_name_, *error)
                 : fmt::format("the ranks on {} have finished; waiting for those of the other nodes", host_);
}

Verdict DaemonWait::never_reached(const std::string& why) const {
    return {exit_code::deadline,
            fmt::format(
                "--join-timeout passed: {} never reached {} ({}); check that it was started, and the address and port",
                host_, daemon_name_, why)};
}

Verdict DaemonWait::lost(const std::string& why) const {
    return {exit_code::cannot_run,
            fmt::format("{} lost {}: {}; check both hosts and their network", host_, daemon_name_, why)};
}

Verdict DaemonWait::delayed_too_long() const {
    return {exit_code::deadline,
            fmt::format("--join-timeout passed: {} waited for {}: {}", host_, daemon_name_, delay_reason())};
}

Verdict DaemonWait::unconfirmed_success(const std::string& why) const {
    return {exit_code::cannot_run,
            fmt::format("the ranks on {} succeeded, but only {} knew about the others: {}; see those nodes' output",
                        host_, daemon_name_, why)};
}

}  // namespace dlaunch
