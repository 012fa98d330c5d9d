// How a node's ranks end, and what is made of that.

#include <csignal>

#include "agent/diagnosis/error_excerpt.hpp"
#include "agent/diagnosis/error_file.hpp"
#include "agent/local_ranks.hpp"
#include "common/failure.hpp"
#include "common/overloaded.hpp"

namespace dlaunch {
namespace {

/// Well beyond the time for which the keeper itself waits on processes that SIGKILL does not end.
constexpr Duration keeper_timeout = 15s;
/// A rank that has outlived its traceback by longer has probably handled the error.
constexpr Duration longest_dying = 30s;

}  // namespace

void LocalRanks::stop(const action::StopRanks& order) {
    if (preloader_ && preloader_->cancel()) keeper_.send(AllSpawned{});
    StopRanks stop{order.signal, order.grace, order.from_scheduler};
    const bool is_first = !std::exchange(stopping_, true);
    for (auto& [number, rank] : ranks_) {
        if (!is_first || !order.after_failure || rank.exit) continue;
        const RankFailed failure = examine(number, Ending::not_yet);
        if (failure.evidence.exception.empty() || failure.lost_peer) continue;
        rank.dying_of = {failure, Clock::now()};
        stop.deferred.push_back(number);
    }
    keeper_.send(stop);
    if (order.signal != SIGKILL && keeper_deadline_.pending()) return;
    keeper_deadline_.after((order.signal == SIGKILL ? Duration::zero() : order.grace) + keeper_timeout,
                           [this] { lose_keeper("stopped answering"); });
}

void LocalRanks::hear_keeper(const KeeperMessage& message) {
    const TimePoint now = Clock::now();
    std::visit(Overloaded{[&](const RankStarted& started) {
                              ranks_.at(started.rank).pid = started.pid;
                              ranks_.at(started.rank).started = now;
                              if (++started_ == ranks_.size()) handlers_.all_started();
                          },
                          [&](const RankExited& exit) { rank_exited(exit); },
                          [&](const SpawnFailed& failure) {
                              lifecycle_.fault({exit_code::cannot_run,
                                                fmt::format("cannot start a rank on {}: {}; see `ulimit -a` there",
                                                            this_host(), error_text(failure.error))},
                                               now);
                          },
                          [&](const LeaseRanOut&) { lifecycle_.lease_ran_out(now); },
                          [&](const Cleared& report) { cleared(report.unkillable); }, [](const auto&) {}},
               message);
    handlers_.act();
}

RankFailed LocalRanks::examine(int number, Ending ending) {
    const Rank& rank = ranks_.at(number);
    const RankOutput::Tail tail = output_.tail(number);
    const auto recorded = read_error_file(rank.error_file);
    const Duration age = tail.traceback_at ? time_until(Clock::now(), *tail.traceback_at) : Duration{};
    ErrorExcerpt words = read_error_excerpt(recorded.value_or(""), Ending::like_exception);
    const bool is_recorded = !words.exception.empty();
    if (!is_recorded) words = read_error_excerpt(tail.text, age > longest_dying ? Ending::unrelated : ending);

    RankFailed failure{.rank = number, .pid = rank.pid, .lost_peer = words.lost_peer, .doubtful = !is_recorded};
    if (is_recorded || (!words.exception.empty() && ending != Ending::other_code)) failure.dying_for = age;
    failure.evidence = {.gpus = rank.gpus, .exception = std::move(words.exception), .excerpt = std::move(words.text)};
    if (!log_folder_.empty()) failure.evidence.logs = fmt::format("{}/{}", log_folder_, rank.local_rank);
    return failure;
}

void LocalRanks::rank_exited(const RankExited& exit) {
    Rank& rank = ranks_.at(exit.rank);
    rank.exit = exit;
    output_.read_ahead(exit.rank);
    if (exit.provoked && rank.dying_of) {
        auto [failure, noticed] = *rank.dying_of;
        failure.exit_code = 1;
        failure.lingered = true;
        failure.dying_for += time_until(Clock::now(), noticed);
        ++ended_unaided_;
        lifecycle_.rank_failed(std::move(failure), Clock::now());
    }
    if (exit.provoked) return;
    ++ended_unaided_;
    if (exit.exit_code == 0 && exit.signal == 0) {
        lifecycle_.rank_finished(exit.rank);
        return;
    }

    const bool killed = exit.signal == SIGKILL || exit.exit_code == exit_code::of_signal(SIGKILL);
    const Ending ending = exit.exit_code > 1 ? Ending::other_code : Ending::like_exception;
    RankFailed failure = examine(exit.rank, killed ? Ending::unrelated : ending);
    failure.exit_code = exit.exit_code;
    failure.signal = exit.signal;
    failure.lost_peer &= !killed;
    failure.doubtful = false;
    if (memory_kills_)
        memory_kills_->explain(killed || contains(failure.evidence.exception, "signal: Killed"), failure.evidence);
    lifecycle_.rank_failed(std::move(failure), Clock::now());
}

void LocalRanks::cleared(const std::vector<int>& unkillable) {
    if (!unkillable.empty()) {
        const Verdict stuck{
            exit_code::cannot_run,
            fmt::format("SIGKILL did not end pid {} on {}; look for a stuck driver or file system there",
                        number_ranges(unkillable), this_host())};
        sink_.say(stuck.reason);
        lifecycle_.fault(stuck, Clock::now());
    }
    end();
}

void LocalRanks::lose_keeper(const std::string& how) {
    if (std::exchange(keeper_lost_, true)) return;
    keeper_link_.stream().pause();
    lifecycle_.fault({exit_code::cannot_run, fmt::format("the keeper of the ranks on {} {}", this_host(), how)},
                     Clock::now());
    handlers_.act();  // The other nodes hear of it first, and so do not blame the ranks that now vanish.
    keeper_.kill();
    end();
    handlers_.act();
}

void LocalRanks::end() {
    if (preloader_) preloader_->cancel();
    keeper_deadline_.cancel();
    input_.reset();
    output_.close_all();
    lifecycle_.ranks_ended(survey_.ranks - ended_unaided_, Clock::now());
}

void LocalRanks::dismiss(Callback done) {
    preloader_.reset();
    keeper_link_.stream().pause();
    keeper_.dismiss();
    output_.logs().when_written(std::move(done));
}

}  // namespace dlaunch
