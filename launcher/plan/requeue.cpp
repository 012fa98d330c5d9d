#include "launcher/plan/requeue.hpp"

#include <algorithm>
#include <iterator>
#include <thread>

#include "common/failure.hpp"
#include "common/log.hpp"

namespace dlaunch {
namespace {

int count_peers(const Plan& plan) {
    return plan.mode == Plan::Mode::peer ? plan.spec.members + plan.spec.recovery.spares : 1;
}

std::string_view options_in_use(const TimeLimitPolicy& policy) {
    if (!policy.requeues) return "--warn-before";
    return policy.warn_before ? "--warn-before and --requeue" : "--requeue";
}

/// What the user must know now, and not when the time is up.
std::vector<std::string> warn_of_job(const TimeLimitPolicy& policy, const ScheduledJob& job) {
    if (!job.error.empty()) return {fmt::format("{} may not work, since {}", options_in_use(policy), job.error)};
    std::vector<std::string> warnings;
    if (policy.warn_before && !job.time_left) {
        warnings.emplace_back("this job has no time limit, so --warn-before sends nothing unless it is given one");
    } else if (policy.warn_before && job.time_left && *job.time_left <= *policy.warn_before) {
        warnings.push_back(
            fmt::format("this job has only {} left, and --warn-before is {}; the ranks are warned when half of that "
                        "has passed, or after 2 minutes if that is sooner",
                        describe(*job.time_left), describe(*policy.warn_before)));
    }
    if (policy.requeues > 0 && !job.no_requeue.empty()) {
        warnings.push_back("--requeue will not work: " + job.no_requeue);
    } else if (policy.requeues && !policy.warn_before && job.time_left) {
        warnings.emplace_back("--requeue covers only preemption; for the time limit, add --warn-before");
    }
    return warnings;
}

/// The rest of a long run hangs on this answer, and a busy scheduler fails to give one now and then.
ScheduledJob ask_until_answered(const FollowedLimit& followed) {
    constexpr int most_questions = 4;
    ScheduledJob job = followed.ask_scheduler();
    for (int asked = 1; asked < most_questions && !job.error.empty(); ++asked) {
        std::this_thread::sleep_for(asked * 500ms);
        job = followed.ask_scheduler();
    }
    return job;
}

/// Empty if nothing speaks against it.
std::string reason_not_to_requeue(int most, const ScheduledJob& job) {
    // Without an answer it may have been cancelled, and a requeue would undo that.
    if (!job.error.empty()) return job.error;
    if (!job.running) return "it has been cancelled, or the scheduler has ended or requeued it already";
    if (job.requeues >= most)
        return fmt::format("it has been requeued {}, and --requeue is {}", count_of(job.requeues, "time"), most);
    return job.no_requeue;
}

void requeue(int most, const ScheduledJob& job, const Verdict& verdict, const Plan& plan,
             const Environment& environment) {
    if (most == 0) return;
    const Log log{"dlaunch"};
    const Scheduler* scheduler = scheduler_of_job(environment);
    std::string obstacle = reason_not_to_requeue(most, job);
    if (obstacle.empty() && scheduler != nullptr && scheduler->requeue != nullptr) {
        if (plan.spec.verbosity >= 0) {
            log.say(fmt::format("{}putting job {} back in the queue: requeue {} of {}",
                                job.preempted ? "preempted; " : "", plan.spec.scheduler_job, job.requeues + 1, most));
        }
        std::vector<std::string> evicted;
        std::ranges::transform(verdict.evicted, std::back_inserter(evicted), &Eviction::host);
        obstacle = scheduler->requeue(job, evicted, environment);
    }
    if (!obstacle.empty())
        log.say(fmt::format("job {} is not put back in the queue: {}", plan.spec.scheduler_job, obstacle));
}

}  // namespace

std::optional<FollowedLimit> follow_time_limit(const TimeLimitPolicy& policy, const Environment& environment,
                                               Plan& plan) {
    // A dlaunch inside a rank may have inherited the options' variables. The outer one does the work.
    if ((!policy.warn_before && !policy.requeues) || is_nested(environment)) return std::nullopt;
    const bool speaks = speaks_for_tasks(plan.spec);
    const Scheduler* scheduler = scheduler_of_job(environment);
    if (scheduler == nullptr || scheduler->ask_about_job == nullptr) {
        if (speaks) {
            plan.warnings.push_back(
                fmt::format("{} can have no effect, since this is not a job of Slurm or PBS", options_in_use(policy)));
        }
        return std::nullopt;
    }

    FollowedLimit followed{.limit = {policy, count_peers(plan), Clock::now()},
                           .ask_scheduler = [scheduler, environment] { return scheduler->ask_about_job(environment); },
                           .speaks = speaks && plan.spec.verbosity >= 0};
    const ScheduledJob job = followed.ask_scheduler();
    followed.limit.heard(job, Clock::now());
    followed.was_requeued = job.requeues > 0 || lookup(environment, "SLURM_RESTART_COUNT").value_or("0") != "0";
    if (speaks) extend(plan.warnings, warn_of_job(policy, job));
    return followed;
}

int requeue_if_cut_short(FollowedLimit& followed, const Plan& plan, const Environment& environment, int code) {
    TimeLimit& limit = followed.limit;
    const std::optional<int> most = limit.policy().requeues;
    if (!most || !followed.verdict) return code;
    const Verdict& verdict = *followed.verdict;
    const bool is_term = verdict.exit_code == exit_code::of_signal(SIGTERM);
    const bool leads = count_peers(plan) == 1 || (verdict.lead && verdict.of_job);

    // The other tasks must not fail first: srun's --kill-on-bad-exit would kill the one that has yet to requeue.
    if (!leads && plan.spec.shares_output && limit.has_cut_short(verdict)) return 0;
    if (!limit.has_cut_short(verdict) && !is_term && (!leads || verdict.exit_code != 0)) return code;

    const TimePoint ended = Clock::now();
    const ScheduledJob job = ask_until_answered(followed);
    limit.heard(job, Clock::now());
    limit.assume_warned_if_due(ended);
    // Slurm tells only its tasks of preemption, so the ranks of a script's own dlaunch have finished by themselves.
    const bool may_have_had_term = is_term || plan.mode != Plan::Mode::alone;
    if (!limit.has_cut_short(verdict) && !(may_have_had_term && TimeLimit::was_preempted(verdict, job))) return code;
    if (leads) requeue(*most, job, verdict, plan, environment);
    return !leads && plan.spec.shares_output ? 0 : exit_code::unfinished;
}

}  // namespace dlaunch
