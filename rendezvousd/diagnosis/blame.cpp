#include "rendezvousd/diagnosis/blame.hpp"

#include <algorithm>
#include <csignal>
#include <utility>

#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_groups_shown = 16;

/// Text that is equal for failures that are alike. It has no digits, since messages often hold a rank or an address.
std::string signature_of(const RankFailed& failure) {
    std::string exception = failure.evidence.exception.substr(0, 200);
    std::erase_if(exception, [](char letter) { return letter >= '0' && letter <= '9'; });
    return fmt::format("{} {} {}{}", failure.exit_code, failure.signal, truncated(failure.how, 200), exception);
}

RankGroup rank_group(const std::vector<int>& ascending, std::string how, bool like_culprit) {
    return {number_ranges(ascending), static_cast<int>(ascending.size()), std::move(how), like_culprit};
}

}  // namespace

void Blame::rank_failed(const std::string& host, int node_rank, const RankFailed& failure, TimePoint now) {
    Cause cause{Certainty::certain, now - failure.dying_for, rank_failure_verdict(failure, host, node_rank)};
    if (failure.lost_peer || failure.sizes_differ) {
        cause.certainty = failure.lost_peer ? Certainty::lost_peer : Certainty::sizes_differ;
        has_timeout_ |= failure.timed_out || failure.sizes_differ;
        victims_.emplace_back(failure).evidence = {};
    } else if (failure.doubtful) {
        cause.certainty = Certainty::doubtful;
        cause.is_stopped = true;
        ++stopped_;
    } else {
        cause.signature = signature_of(failure);
        const std::string& exception = failure.evidence.exception;
        const std::string how =
            fmt::format("{}{}{}", describe_end(failure), exception.empty() ? "" : ": ", printable(exception));
        groups_.try_emplace(cause.signature, Group{how}).first->second.ranks.push_back(failure.rank);
    }
    cause.is_abort = failure.how.starts_with(called_mpi_abort);
    // MPI aborts a rank whose peer has vanished, and can do so before that peer has been reaped.
    const bool has_vanished = failure.signal == SIGKILL || failure.signal == SIGSEGV;
    if (has_vanished && cause.certainty == Certainty::certain && cause_ && cause_->is_abort) cause_.reset();
    consider(std::move(cause));
}

void Blame::ranks_stopped(int count) { stopped_ += std::clamp(count, 0, most_ranks_per_member); }

void Blame::hung(const Verdict& verdict, bool culprit_runs, TimePoint now) {
    consider({.onset = now, .verdict = verdict, .is_stopped = culprit_runs});
}

void Blame::other_cause(const Verdict& verdict, TimePoint now) { consider({Certainty::certain, now, verdict}); }

void Blame::consider(Cause cause) {
    if (!cause_ || std::pair{cause.certainty, cause.onset} < std::pair{cause_->certainty, cause_->onset})
        cause_ = std::move(cause);
}

Verdict Blame::verdict() const {
    if (!cause_ || (stop_ && cause_->certainty != Certainty::certain)) return stop_.value_or(Verdict{});

    Verdict verdict = cause_->verdict;
    verdict.details.failed = other_failures(*cause_);
    const bool is_victim = cause_->certainty >= Certainty::sizes_differ;
    verdict.details.lost_peer = static_cast<int>(victims_.size()) - (is_victim ? 1 : 0);
    verdict.details.stopped = std::max(stopped_ - (cause_->is_stopped ? 1 : 0), 0);
    if (cause_->certainty == Certainty::lost_peer) verdict.details.left_early = first_finished_;
    if (is_victim && holdup_) shift_blame(*holdup_, verdict);
    // A scheduler signals ranks and agents at once, so a stop wins even when it is reported second.
    if (stop_) return {stop_->exit_code, fmt::format("{}; also, {}", stop_->reason, verdict.reason), verdict.details};
    return verdict;
}

void Blame::shift_blame(const Holdup& holdup, Verdict& verdict) const {
    FailureEvidence& details = verdict.details;
    const bool sizes_differ = cause_ && cause_->certainty == Certainty::sizes_differ;
    // The others were where they should be, so the rank that died of the size is the one astray.
    if (sizes_differ && (!holdup.finding || holdup.finding->kind != WatchFinding::Kind::astray)) return;
    details.finding = holdup.finding;
    details.stacks = holdup.stacks;
    details.whole_stacks = holdup.whole_stacks;
    const std::string_view event = sizes_differ ? "tensors of different sizes met" : "a wait for a peer timed out";
    if (!holdup.culprit) {
        verdict.reason += fmt::format("; {}, and {}", event, holdup.summary);
        return;
    }
    verdict.reason = fmt::format("{}, and {}", event, holdup.summary);
    const int rank = holdup.culprit->rank;
    if (details.culprit && details.culprit->rank == rank) {
        details.culprit->stack = holdup.culprit->stack;
        return;
    }
    // Each rank that failed or was stopped stays the cause, or in exactly one count.
    if (std::ranges::count(victims_, rank, &RankFailed::rank) == 0) {
        ++details.lost_peer;
        if (!holdup.culprit_has_ended) details.stopped = std::max(details.stopped - 1, 0);
    }
    details.first_victim = std::exchange(details.culprit, holdup.culprit);
}

std::vector<RankGroup> Blame::other_failures(const Cause& cause) const {
    struct Others {
        RankGroup shown;
        std::vector<int> ranks;
    };
    std::vector<Others> all;
    for (const auto& [signature, group] : groups_) {
        std::vector<int> ranks = group.ranks;
        if (const auto& culprit = cause.verdict.details.culprit) std::erase(ranks, culprit->rank);
        std::ranges::sort(ranks);
        if (!ranks.empty()) all.push_back({rank_group(ranks, group.how, signature == cause.signature), ranks});
    }
    std::ranges::sort(all, std::greater{}, [](const Others& others) {
        return std::tie(others.shown.like_culprit, others.shown.count, others.shown.ranks);
    });

    // A verdict must fit one message, so a last group stands for all that are not listed.
    std::vector<RankGroup> listed;
    std::vector<int> rest;
    for (const Others& others : all) {
        if (listed.size() < most_groups_shown) {
            listed.push_back(others.shown);
        } else {
            rest.insert(rest.end(), others.ranks.begin(), others.ranks.end());
        }
    }
    if (rest.empty()) return listed;
    std::ranges::sort(rest);
    listed.push_back(
        rank_group(rest, "failed in " + count_of(std::ssize(all) - std::ssize(listed), "other way"), false));
    return listed;
}

std::string Blame::signature() const {
    if (!cause_) return {};
    const auto& culprit = cause_->verdict.details.culprit;
    const bool from_outside = culprit && (culprit->signal == SIGKILL || culprit->signal == SIGTERM);
    return from_outside ? "" : cause_->signature;
}

std::vector<int> Blame::ranks_alike() const {
    const auto group = groups_.find(signature());
    return group == groups_.end() ? std::vector<int>{} : group->second.ranks;
}

}  // namespace dlaunch
