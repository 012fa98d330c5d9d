#include "agent/time_limit/time_limit_watch.hpp"

#include <utility>

#include "common/os/signals.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// How soon a new attempt is noticed, once the warning is due.
constexpr Duration step_interval = 250ms;

}  // namespace

TimeLimitWatch::TimeLimitWatch(EventLoop& loop, FollowedLimit& followed, Handlers handlers)
    : followed_{followed},
      limit_{followed.limit},
      handlers_{std::move(handlers)},
      question_{loop},
      asking_{loop},
      step_{loop} {
    if (!limit_.policy().warn_before) return;
    plan_question();
    step_.at(limit_.warning_time(), [this] { take_step(); });
}

void TimeLimitWatch::plan_question() {
    question_.at(limit_.next_question(Clock::now(), Duration{wall_clock_ms()}),
                 [this] { asking_.start(followed_.ask_scheduler, [this](const ScheduledJob& job) { heard(job); }); });
}

void TimeLimitWatch::heard(const ScheduledJob& job) {
    if (!job.error.empty() && !std::exchange(has_complained_, true))
        say(fmt::format("warning: --warn-before goes by what it last knew of the time limit, since {}", job.error));
    limit_.heard(job, Clock::now());
    plan_question();
    step_.at(limit_.warning_time(), [this] { take_step(); });
}

void TimeLimitWatch::take_step() {
    const TimePoint now = Clock::now();
    step_.at(now + step_interval, [this] { take_step(); });
    JobSummary job;
    handlers_.describe(job);
    switch (limit_.take_step(job.state, job.progress.attempt, now)) {
        case TimeLimit::Step::none:
            break;
        case TimeLimit::Step::signal_ranks:
            say(fmt::format("the allocation ends in {}; sending {} to the ranks",
                            describe(std::chrono::round<std::chrono::seconds>(limit_.time_left(now))),
                            signal_name(limit_.policy().signal)));
            handlers_.signal_ranks({limit_.policy().signal});
            break;
        case TimeLimit::Step::stop_job:
            handlers_.stop(TimeLimit::stop_request());
            break;
    }
}

void TimeLimitWatch::say(const std::string& line) const {
    if (followed_.speaks) handlers_.say(line);
}

Verdict TimeLimitWatch::conclude(const Verdict& verdict) {
    question_.cancel();
    asking_.cancel();
    step_.cancel();
    followed_.verdict = verdict;
    if (!limit_.policy().requeues || !limit_.has_cut_short(verdict)) return verdict;
    return {.exit_code = exit_code::unfinished,
            .reason = "the job has stopped before the end of its allocation, with work left",
            .of_job = verdict.of_job,
            .lead = verdict.lead};
}

}  // namespace dlaunch
