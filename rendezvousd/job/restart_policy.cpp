#include "rendezvousd/job/restart_policy.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Whether a rank failed or the ranks hung, as opposed to a node.
bool is_programs_failure(const Verdict& verdict) {
    return verdict.details.culprit || verdict.exit_code == exit_code::deadline;
}

bool ended_by_change(const Attempt& ended, const Verdict& verdict) {
    return !ended.change().empty() && (ended.change_effect() != ChangeEffect::none || !is_programs_failure(verdict));
}

}  // namespace

bool RestartPolicy::allows_another(const Attempt& ended, const JobSettings& settings) const {
    const Blame& blame = ended.blame();
    if (ended.is_last() || blame.was_told_to_stop() || !blame.anything_amiss()) return false;
    const Verdict verdict = blame.verdict();
    const bool is_listed =
        is_programs_failure(verdict) && std::ranges::count(settings.recovery.no_restart_on, verdict.exit_code) > 0;
    // A rank that merely lost a peer, in an attempt that lost a node, did not choose its exit code.
    if (is_listed && (ended.change().empty() || blame.knows_cause())) return false;
    return ended_by_change(ended, verdict) || has_restarts_left(settings);
}

RestartPolicy::Restart RestartPolicy::restart(const Attempt& ended, const JobSettings& settings, int world_size,
                                              TimePoint now) {
    const Blame& blame = ended.blame();
    const Verdict verdict = blame.verdict();
    const RankEvidence evidence = verdict.details.culprit.value_or(Culprit{}).evidence;
    const std::string cause = evidence.out_of_memory ? "out of memory" : printable(evidence.exception);
    const std::string failure =
        fmt::format("{}{}{}", verdict.reason, early_exit_remark(verdict), cause.empty() ? "" : ": " + cause);
    if (ended_by_change(ended, verdict)) {
        if (!is_programs_failure(verdict) || !blame.knows_cause()) return {};
        return {.note = failure + "; no restart is spent, since a node went in the same attempt"};
    }

    ++restarts_;
    const Duration lasted = std::chrono::floor<Duration>(now - ended.started_at());
    const Duration pause = back_off_.after(lasted, blame.signature(), blame.ranks_alike(), world_size);
    return {pause,
            fmt::format("{}; restart {} of {}{}", failure, restarts_, settings.max_restarts,
                        pause > 0ms ? fmt::format(" in {}, since it keeps failing at once", describe(pause)) : "")};
}

}  // namespace dlaunch
