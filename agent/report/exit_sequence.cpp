#include "agent/report/exit_sequence.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "agent/report/report.hpp"
#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// Enough for a reader that is alive to get the verdict.
constexpr Duration last_chance = 1s;

}  // namespace

void ExitSequence::announce(const std::string& job_id, const Verdict& verdict, const Progress& progress,
                            Verbosity verbosity) {
    exit_code_ = verdict.exit_code;
    if (verbosity == Verbosity::whole) {
        for (const std::string& complaint : files_.write(job_id, verdict, progress)) console_.say(complaint);
    }
    // Like any program in a pipeline, dlaunch says nothing when its own reader has had enough.
    const bool own_pipe = told_to_stop_ && verdict.exit_code == exit_code::of_signal(SIGPIPE);
    if (verbosity != Verbosity::silent && !own_pipe && !verdict.reason.empty())
        console_.say_loudly(verbosity == Verbosity::whole ? report_as_text(verdict, progress) : verdict.reason);
    if (told_to_stop_) deadline_.after(std::max(reader_timeout_, last_chance), [this] { loop_.stop(); });
}

void ExitSequence::leave() {
    console_.when_flushed([this] { loop_.stop(); });
}

void ExitSequence::told_to_stop(const StopRequest& request) {
    const bool first = !std::exchange(told_to_stop_, true);
    if (request.kill) reader_timeout_ = {};
    if (!exit_code_ || request.signal == SIGPIPE || !(first || request.kill)) return;
    // The job is over, so all that can be holding dlaunch up is a reader.
    deadline_.after(last_chance, [this, signal = request.signal] {
        exit_code_ = exit_code::of_signal(signal);
        loop_.stop();
    });
}

}  // namespace dlaunch
