#include "agent/report/exit_sequence.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "agent/diagnosis/memory_kills.hpp"
#include "agent/report/known_history.hpp"
#include "agent/report/report.hpp"
#include "common/failure.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Enough for a reader that is alive to get the verdict.
constexpr Duration last_chance = 1s;
constexpr Duration report_file_timeout = 30s;

/// Whether the job ended for the loss of a node, or of the daemon or launcher on one.
bool tells_of_a_loss(const Verdict& verdict) {
    return verdict.exit_code == exit_code::cannot_run && !verdict.details.culprit &&
           (verdict.reason.starts_with("lost ") || verdict.reason.starts_with(this_host() + " lost "));
}

}  // namespace

void ExitSequence::keep_history(std::optional<JobHistory> history) {
    const auto worth = [](const JobHistory& each) { return std::pair{each.totals.duration, each.attempts.size()}; };
    if (history && (!history_ || worth(*history) >= worth(*history_))) history_ = std::move(history);
}

RankStatus ExitSequence::with_earlier_runs(RankStatus status) const {
    if (status.history) status.history = join_runs(files_.earlier_runs, std::move(*status.history));
    return status;
}

void ExitSequence::announce(const std::string& job_id, const Verdict& verdict, const Progress& progress,
                            Verbosity verbosity) {
    exit_code_ = verdict.exit_code;
    JobHistory own = known_history(history_, verdict, progress);
    // The daemon takes ranks that have stopped for a time limit to have finished.
    if (!files_.for_next_run.empty() && !own.attempts.empty() && own.attempts.back().exit_code == 0)
        set_outcome(own.attempts.back(), verdict);
    const JobHistory history = join_runs(files_.earlier_runs, std::move(own));
    if (files_.observer.ended) files_.observer.ended(verdict, progress, history);
    // Like any program in a pipeline, dlaunch says nothing when its own reader has had enough.
    const bool own_pipe = told_to_stop_ && verdict.exit_code == exit_code::of_signal(SIGPIPE);
    if (verbosity != Verbosity::silent && !own_pipe && !verdict.reason.empty())
        report_ = verbosity == Verbosity::whole ? report_as_text(verdict, progress) : verdict.reason;
    if (verbosity == Verbosity::whole && verdict.exit_code == 0)
        report_ = join(describe_evictions(verdict.evicted), "\n");
    // A container that was killed whole can say nothing, but a job's containers are set up alike.
    if (!report_.empty() && tells_of_a_loss(verdict) && memory_kill_takes_all()) {
        report_ +=
            "\nhint: that node may have run out of memory, which here kills dlaunch along with the ranks "
            "(memory.oom.group); under Kubernetes, look for OOMKilled in `kubectl describe pod`";
    }
    if (verbosity != Verbosity::whole || files_.first().empty()) {
        print({});
        return;
    }
    give_files(report_file_timeout);
    writing_.start([files = files_, job_id, verdict, progress,
                    history] { return files.write(job_id, verdict, progress, history); },
                   [this](const std::vector<std::string>& complaints) { print(complaints); });
}

void ExitSequence::give_files(Duration timeout) {
    deadline_.after(timeout, [this, timeout] {
        writing_.cancel();
        print({fmt::format("cannot write {} on {}: its disk has not answered for {}", quote(files_.first().native()),
                           this_host(), describe(timeout))});
    });
}

void ExitSequence::print(const std::vector<std::string>& complaints) {
    for (const std::string& complaint : complaints) console_.say(complaint);
    if (!report_.empty()) console_.say_loudly(report_);
    deadline_.at(told_to_stop_ ? Clock::now() + std::max(reader_timeout_, last_chance) : never,
                 [this] { loop_.stop(); });
    if (leaving_) leave();
}

void ExitSequence::leave() {
    leaving_ = true;
    if (!writing_.pending()) console_.when_flushed([this] { loop_.stop(); });
}

void ExitSequence::told_to_stop(const StopRequest& request) {
    const bool first = !std::exchange(told_to_stop_, true);
    if (request.kill) reader_timeout_ = {};
    if (!exit_code_ || request.signal == SIGPIPE || !(first || request.kill)) return;
    if (writing_.pending()) {
        give_files(std::clamp(reader_timeout_, last_chance, report_file_timeout));
        return;
    }
    // The job is over, so all that can be holding dlaunch up is a reader.
    deadline_.after(last_chance, [this, signal = request.signal] {
        exit_code_ = exit_code::of_signal(signal);
        loop_.stop();
    });
}

}  // namespace dlaunch
