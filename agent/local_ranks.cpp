#include "agent/local_ranks.hpp"

#include <csignal>

#include "agent/node/mpich_memory.hpp"
#include "agent/plan/hook_variables.hpp"
#include "agent/plan/old_pytorch.hpp"
#include "common/failure.hpp"
#include "common/os/signals.hpp"
#include "common/overloaded.hpp"

namespace dlaunch {
namespace {

/// Well beyond the time for which the keeper itself waits on processes that SIGKILL does not end.
constexpr Duration keeper_timeout = 15s;
/// A rank that has outlived its traceback by longer has probably handled the error.
constexpr Duration longest_dying = 30s;

std::string describe_unhandled(const SignalUnhandled& report) {
    return fmt::format("no process of {} on {} handles {}; to save a checkpoint then, the program needs a handler",
                       name_ranks(report.ranks), this_host(), signal_name(report.signal));
}

std::string describe_killed_script(const ScriptKilled& report) {
    const std::string name = signal_name(report.signal);
    return fmt::format(
        "{} was sent to the script of rank {} on {}, and killed it; its program goes on as the rank. For the rest of "
        "the script to run, begin it with `trap : {}`, or use --warn-before",
        name, report.rank, this_host(), name.substr(3));
}

}  // namespace

LocalRanks::LocalRanks(EventLoop& loop, Keeper& keeper, OutputSink& sink, const AgentSpec& spec, const Survey& survey,
                       const AgentContext& context, Lifecycle& lifecycle, DeadlineClock& clock, Handlers handlers)
    : loop_{loop},
      sink_{sink},
      spec_{spec},
      survey_{survey},
      lifecycle_{lifecycle},
      clock_{clock},
      handlers_{std::move(handlers)},
      keeper_{loop,
              keeper,
              {.message = [this](const KeeperMessage& message) { hear_keeper(message); },
               .closed =
                   [this] {
                       keeper_closed_ = true;
                       error_files_.then({}, [this](const Tracebacks&) { lose_keeper("was killed"); });
                   },
               .drained = [this] { starter_.proceed(); }}},
      keeper_deadline_{loop},
      output_{loop, spec, sink},
      terminals_{spec.detached && spec.detached->terminals
                     ? std::make_unique<RankTerminals>(loop, sink, output_, ranks_, context.answer_attach)
                     : nullptr},
      starter_{loop,
               keeper_,
               sink,
               spec,
               survey,
               context,
               output_,
               terminals_.get(),
               {.planned =
                    [this](LocalRankMap ranks) {
                        ranks_ = std::move(ranks);
                        handlers_.logs_ready();
                    },
                .failed =
                    [this](const Verdict& verdict) {
                        lifecycle_.fault(verdict, clock_.now());
                        act_soon_.soon(handlers_.act);
                    }}},
      act_soon_{loop},
      error_files_{loop},
      removing_files_{loop} {}

void LocalRanks::start(AttemptStart attempt) {
    remove_scratch_files();
    ranks_.clear();
    dying_.clear();
    started_ = 0;
    start_failed_ = false;
    ended_unaided_.clear();
    stopping_ = false;
    output_.forget_attempt();
    memory_kills_.emplace();
    gpu_check_ = std::make_unique<GpuFaultCheck>(loop_, survey_);
    mpi_.reset();
    const bool has_all_ranks = survey_.ranks == attempt.round.placement.world_size;
    fences_ = std::make_unique<FenceClient>(attempt.round.attempt, has_all_ranks ? nullptr : handlers_.to_daemon);
    if (keeper_lost_) {
        end();
        return;
    }
    try {
        if (attempt.mpi.any()) serve_mpi(attempt);
    } catch (const Failure& failure) {
        lifecycle_.fault({failure.code(), failure.what()}, clock_.now());
        end();
        return;
    }
    keeper_.wake();
    starter_.start(std::move(attempt), *fences_, mpi_.get());
}

void LocalRanks::serve_mpi(const AttemptStart& attempt) {
    const auto failed = [this](const std::string& why) {
        lifecycle_.fault({exit_code::cannot_run, why}, clock_.now());
        act_soon_.soon(handlers_.act);
    };
    const auto note = [this](const std::string& line) {
        if (spec_.verbosity >= 0) sink_.say(line);
    };
    const auto pmi1_began = [this](const std::string& store_name) {
        pmi1_store_ = store_name;
        keeper_.send(Pmi1Began{store_name});
    };
    mpi_ = std::make_unique<MpiService>(
        loop_, attempt.mpi, describe_mpi_world(spec_, survey_, attempt.round, keeper_.scratch_folder().path()),
        survey_.environment, spec_.stall_warning, *fences_,
        MpiService::Handlers{std::bind_front(&LocalRanks::report_mpi_failure, this), failed, note, pmi1_began});
}

void LocalRanks::report_mpi_failure(int rank, int exit_code, std::string how) {
    ended_unaided_.insert(rank);
    output_.read_ahead(rank);
    // After the deaths that are being looked into, one of which may be why it has aborted.
    error_files_.then({{rank, ranks_.at(rank)}},
                      [this, rank, exit_code, how = std::move(how)](const Tracebacks& tracebacks) {
                          RankFailed failure = examine(rank, Ending::not_yet, tracebacks);
                          failure.exit_code = exit_code;
                          failure.how = how;
                          failure.doubtful = false;
                          lifecycle_.rank_failed(std::move(failure), clock_.now());
                          act_soon_.soon(handlers_.act);
                      });
}

/// Hundreds of attempts would otherwise leave their files in what may be memory.
void LocalRanks::remove_scratch_files() {
    std::vector<std::filesystem::path> files;
    for (const auto& [number, rank] : ranks_) {
        files.push_back(rank.heartbeat_file);
        files.push_back(last_trace_file(rank.heartbeat_file));
        if (output_.logs().attempt_folder().empty()) files.push_back(rank.error_file);
    }
    if (files.empty()) return;
    const auto remove = [files] {
        std::error_code absent;
        for (const std::filesystem::path& file : files) std::filesystem::remove(file, absent);
    };
    removing_files_.start(remove, [] {});
}

void LocalRanks::stop(const action::StopRanks& order) {
    starter_.cancel();
    if (mpi_) mpi_->stop();
    if (order.after_failure || order.after_hang) check_gpus();
    std::vector<int> suspects;
    ErrorFileReader::Files files;
    const bool is_first = !std::exchange(stopping_, true);
    for (const auto& [number, rank] : ranks_) {
        if (!is_first || !order.after_failure || rank.exit || ended_unaided_.contains(number)) continue;
        suspects.push_back(number);
        files[number] = rank;
    }
    // Only the stop after a failure waits for the disk. Any other is a user's, or fences the ranks.
    if (files.empty() || order.signal == SIGKILL) {
        send_stop(order, {}, {});
        return;
    }
    error_files_.then(std::move(files), [this, order, suspects](const Tracebacks& tracebacks) {
        send_stop(order, suspects, tracebacks);
    });
}

void LocalRanks::send_stop(const action::StopRanks& order, const std::vector<int>& suspects,
                           const Tracebacks& tracebacks) {
    StopRanks stop{order.signal, order.grace, order.from_scheduler};
    for (const int number : suspects) {
        if (ranks_.at(number).exit) continue;
        const RankFailed failure = examine(number, Ending::not_yet, tracebacks);
        if (failure.evidence.exception.empty() || failure.lost_peer) continue;
        dying_[number] = {failure, Clock::now()};
        stop.deferred.push_back(number);
    }
    keeper_.send(stop);
    keeper_.wake();
    if (order.signal != SIGKILL && keeper_deadline_.pending()) return;
    keeper_deadline_.after((order.signal == SIGKILL ? Duration::zero() : order.grace) + keeper_timeout,
                           [this] { lose_keeper("stopped answering"); });
}

bool LocalRanks::attach(const AttachRequest& request) {
    const bool is_here = terminals_ && terminals_->take(request);
    if (is_here && request.shape) keeper_.send(SignalRanks{SIGWINCH});
    return is_here;
}

void LocalRanks::hear_keeper(const KeeperMessage& message) {
    if (std::holds_alternative<Cleared>(message)) keeper_deadline_.cancel();
    ErrorFileReader::Files files;
    if (const auto* exit = std::get_if<RankExited>(&message)) {
        output_.read_ahead(exit->rank);
        if (mpi_) mpi_->drain(exit->rank);
        if (!exit->provoked && (exit->exit_code != 0 || exit->signal != 0)) files[exit->rank] = ranks_.at(exit->rank);
    }
    error_files_.then(std::move(files),
                      [this, message](const Tracebacks& tracebacks) { handle_report(message, tracebacks); });
}

void LocalRanks::handle_report(const KeeperMessage& message, const Tracebacks& tracebacks) {
    const TimePoint now = clock_.now();
    std::visit(Overloaded{[&](const RankStarted& started) {
                              ranks_.at(started.rank).pid = started.pid;
                              ranks_.at(started.rank).started = now;
                              start_failed_ |= started.failed;
                              if (++started_ == ranks_.size()) handlers_.all_started();
                          },
                          [&](const RankExited& exit) { rank_exited(exit, tracebacks); },
                          [&](const SignalUnhandled& report) { warn(describe_unhandled(report)); },
                          [&](const ScriptKilled& report) {
                              ranks_.at(report.rank).pid = report.program_pid;
                              if (!std::exchange(script_killed_, true)) warn(describe_killed_script(report));
                          },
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

void LocalRanks::check_gpus() {
    if (gpu_check_ && lifecycle_.is_replaceable()) gpu_check_->start();
}

void LocalRanks::warn(const std::string& line) {
    if (spec_.verbosity >= 0) sink_.say("warning: " + line);
}

RankFailed LocalRanks::examine(int number, Ending ending, const Tracebacks& tracebacks) {
    const LocalRank& rank = ranks_.at(number);
    const RankOutput::Tail tail = output_.tail(number);
    const auto written = tracebacks.contains(number) ? tracebacks.at(number) : ErrorFileReader::Written{};
    const Duration age = tail.traceback_at ? time_until(Clock::now(), *tail.traceback_at) : Duration{};
    ErrorExcerpt words = read_error_excerpt(written.traceback, Ending::like_exception);
    const bool is_recorded = !words.exception.empty();
    if (!is_recorded) words = read_error_excerpt(tail.text, age > longest_dying ? Ending::unrelated : ending);

    RankFailed failure{.rank = number,
                       .pid = rank.pid,
                       .lost_peer = words.peer == PeerError::gone || words.peer == PeerError::late,
                       .doubtful = !is_recorded,
                       .timed_out = words.peer == PeerError::late,
                       .sizes_differ = words.peer == PeerError::other_size,
                       .last_trace = written.last_trace};
    if (is_recorded || (!words.exception.empty() && ending != Ending::other_code)) failure.dying_for = age;
    failure.evidence = {.gpus = rank.gpus, .exception = std::move(words.exception), .excerpt = std::move(words.text)};
    if (!output_.logs().attempt_folder().empty()) failure.evidence.logs = rank.error_file.parent_path();
    return failure;
}

void LocalRanks::rank_exited(const RankExited& exit, const Tracebacks& tracebacks) {
    ranks_.at(exit.rank).exit = {exit.exit_code, exit.signal};
    if (terminals_) terminals_->close(exit.rank);
    if (exit.provoked && dying_.contains(exit.rank)) {
        auto [failure, noticed] = dying_.at(exit.rank);
        failure.exit_code = 1;
        failure.lingered = true;
        failure.dying_for += time_until(Clock::now(), noticed);
        ended_unaided_.insert(exit.rank);
        lifecycle_.rank_failed(std::move(failure), clock_.now());
    }
    if (exit.provoked) return;
    ended_unaided_.insert(exit.rank);
    const bool succeeded = exit.exit_code == 0 && exit.signal == 0;
    if (mpi_ && mpi_->rank_exited(exit.rank, succeeded)) return;
    if (succeeded) {
        lifecycle_.rank_finished(exit.rank);
        return;
    }
    if (const auto keyless =
            survey_.store_keys ? explain_keyless_rank(exit.rank, output_.tail(exit.rank).text) : std::nullopt) {
        lifecycle_.fault(*keyless, Clock::now());  // No restart here would do better.
        return;
    }

    check_gpus();
    const bool killed = was_killed(exit.exit_code, exit.signal);
    const Ending ending = exit.exit_code > 1 ? Ending::other_code : Ending::like_exception;
    RankFailed failure = examine(exit.rank, killed ? Ending::unrelated : ending, tracebacks);
    failure.exit_code = exit.exit_code;
    failure.signal = exit.signal;
    failure.lost_peer &= !killed;
    failure.doubtful = false;
    if (memory_kills_)
        memory_kills_->explain(killed || contains(failure.evidence.exception, "signal: Killed"), failure.evidence);
    lifecycle_.rank_failed(std::move(failure), clock_.now());
}

void LocalRanks::cleared(const std::vector<int>& unkillable) {
    if (!unkillable.empty()) {
        const Verdict stuck{
            exit_code::cannot_run,
            fmt::format("SIGKILL did not end pid {} on {}; look for a stuck driver or file system there",
                        number_ranges(unkillable), this_host())};
        sink_.say(stuck.reason);
        lifecycle_.fault(stuck, clock_.now());
    }
    const auto go_on = [this] {
        end_when_checked();
        handlers_.act();
    };
    // A rank's exit may have shown a fault against MPI's rules, whose report is then still in line.
    error_files_.then({}, [this, go_on](const Tracebacks&) { end_mpi_then(go_on); });
}

void LocalRanks::end_mpi_then(const Callback& next) {
    if (!mpi_ || !mpi_->end(next)) next();
}

void LocalRanks::end_when_checked() {
    const auto finish = [this] {
        end();
        if (keeper_closed_) lose_keeper("was killed");  // The step that would have said so has just been dropped.
    };
    if (!gpu_check_ || !gpu_check_->is_under_way()) {
        finish();
        return;
    }
    gpu_check_->when_done([this, finish] {
        finish();
        handlers_.act();
    });
}

void LocalRanks::lose_keeper(const std::string& how) {
    if (std::exchange(keeper_lost_, true)) return;
    lifecycle_.fault({exit_code::cannot_run, fmt::format("the keeper of the ranks on {} {}", this_host(), how)},
                     clock_.now());
    handlers_.act();  // The other nodes hear of it first, and so do not blame the ranks that now vanish.
    // First, since the server would be killed with the ranks. Removing their shared memory does not need them dead.
    end_mpi_then([this] {
        keeper_.end(Keeper::Ending::killed, [this] {
            if (!pmi1_store_.empty()) remove_mpich_memory(pmi1_store_);
            end();
            handlers_.act();
        });
    });
}

void LocalRanks::end() {
    starter_.cancel();
    starter_.close_input();
    if (mpi_) mpi_->stop();
    if (terminals_) terminals_->close_all();
    error_files_.clear();
    keeper_deadline_.cancel();
    output_.close_all();
    std::string gpu_fault = gpu_check_ ? gpu_check_->fault() : "";
    gpu_check_.reset();
    lifecycle_.ranks_ended(survey_.ranks - static_cast<int>(ended_unaided_.size()), clock_.now(), std::move(gpu_fault));
}

void LocalRanks::dismiss(Callback done) {
    starter_.end_template();
    keeper_.end(Keeper::Ending::orderly, [this, done = std::move(done)] { output_.logs().when_written(done); });
}

}  // namespace dlaunch
