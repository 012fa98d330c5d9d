// How a node's ranks end, and what is made of that.

#include <csignal>

#include "agent/error_file.hpp"
#include "agent/last_words.hpp"
#include "agent/local_ranks.hpp"
#include "common/failure.hpp"
#include "common/overloaded.hpp"
#include "common/socket.hpp"

namespace dlaunch {
namespace {

/// Well beyond the time for which the keeper itself waits on processes that SIGKILL does not end.
constexpr Duration keeper_patience = 15s;
/// A rank that has outlived its traceback by longer has probably handled the error.
constexpr Duration longest_dying = 30s;

}  // namespace

void LocalRanks::stop(const action::StopRanks& order) {
    if (preloader_ && preloader_->cancel()) keeper_.send(AllSpawned{});
    StopRanks stop{order.signal, order.grace, order.from_scheduler};
    const bool is_first = !std::exchange(stopping_, true);
    for (auto& [number, rank] : ranks_) {
        if (!is_first || !order.after_failure || rank.exit) continue;
        const RankFailed failure = examine(number);
        if (failure.evidence.exception.empty() || failure.lost_peer || failure.dying_for > longest_dying) continue;
        rank.dying_of = {failure, Clock::now()};
        stop.reprieved.push_back(number);
    }
    keeper_.send(stop);
    if (order.signal != SIGKILL && keeper_deadline_.pending()) return;
    keeper_deadline_.after((order.signal == SIGKILL ? Duration::zero() : order.grace) + keeper_patience,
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
                              lifecycle_.fault(
                                  {exit_code::cannot_run, cat("cannot start a rank on ", this_host(), ": ",
                                                              error_text(failure.error), "; see `ulimit -a` there")},
                                  now);
                          },
                          [&](const LeaseRanOut&) { lifecycle_.lease_ran_out(now); },
                          [&](const Cleared& report) { cleared(report.unkillable); }, [](const auto&) {}},
               message);
    handlers_.act();
}

RankFailed LocalRanks::examine(int number) {
    const Rank& rank = ranks_.at(number);
    const RankOutput::Tail tail = output_.tail(number);
    const auto recorded = read_error_file(rank.error_file);
    LastWords words = read_last_words(recorded.value_or(""));
    if (words.exception.empty()) words = read_last_words(tail.text);

    RankFailed failure{.rank = number, .pid = rank.pid, .lost_peer = words.lost_peer, .doubtful = !recorded};
    if (tail.traceback_at && !words.exception.empty()) failure.dying_for = time_until(Clock::now(), *tail.traceback_at);
    failure.evidence = {
        .gpus = rank.gpus, .exception = std::move(words.exception), .last_words = std::move(words.text)};
    if (!log_folder_.empty()) failure.evidence.logs = cat(log_folder_, '/', rank.local_rank);
    return failure;
}

void LocalRanks::rank_exited(const RankExited& exit) {
    Rank& rank = ranks_.at(exit.rank);
    rank.exit = exit;
    output_.hurry(exit.rank);
    if (exit.provoked && rank.dying_of) {
        // It would not end, so it gets the code that Python was about to give it.
        auto [failure, noticed] = *rank.dying_of;
        failure.exit_code = 1;
        failure.dying_for += time_until(Clock::now(), noticed);
        ++ended_unaided_;
        lifecycle_.rank_failed(std::move(failure), Clock::now());
    }
    if (exit.provoked) return;
    ++ended_unaided_;
    if (exit.exit_code == 0 && exit.signal == 0) return;

    RankFailed failure = examine(exit.rank);
    failure.exit_code = exit.exit_code;
    failure.signal = exit.signal;
    const bool killed = exit.signal == SIGKILL || exit.exit_code == exit_code::of_signal(SIGKILL);
    // What it last wrote is then beside the point.
    if (killed || (failure.doubtful && failure.dying_for > longest_dying)) {
        failure.evidence.exception.clear();
        failure.dying_for = {};
        failure.lost_peer = false;
    }
    failure.doubtful = false;
    if (memory_kills_)
        memory_kills_->explain(killed || contains(failure.evidence.exception, "signal: Killed"), failure.evidence);
    lifecycle_.rank_failed(std::move(failure), Clock::now());
}

void LocalRanks::cleared(const std::vector<int>& unkillable) {
    if (!unkillable.empty()) {
        const Verdict stuck{exit_code::cannot_run, cat("SIGKILL did not end pid ", number_ranges(unkillable), " on ",
                                                       this_host(), "; look for a stuck driver or file system there")};
        outlet_.say(stuck.reason);
        lifecycle_.fault(stuck, Clock::now());
    }
    end();
}

void LocalRanks::lose_keeper(const std::string& how) {
    if (std::exchange(keeper_lost_, true)) return;
    keeper_link_.stream().pause();
    lifecycle_.fault({exit_code::cannot_run, cat("the keeper of the ranks on ", this_host(), ' ', how)}, Clock::now());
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
