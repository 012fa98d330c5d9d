// When a round of a job forms, and of whom.

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "rendezvousd/job/job.hpp"
#include "rendezvousd/job/node_checks.hpp"

namespace dlaunch {

std::vector<MemberId> Job::round_members() const {
    if (phase_ == Phase::gathering) return choose_round_members({}, roster_.in_order(), roster_.job_size());
    std::vector<std::optional<MemberId>> places;
    places.reserve(order_.size());
    for (const MemberId id : order_) places.push_back(seats_.at(id).lost ? std::nullopt : std::optional{id});
    std::vector<MemberId> spares;
    for (const auto& [id, seat] : seats_) {
        if (!seat.placement) spares.push_back(id);
    }
    return choose_round_members(places, spares, roster_.job_size());
}

/// After somebody has joined.
void Job::review_size(TimePoint now) {
    const JobSize size = roster_.job_size();
    const int usable = size.usable(roster_.size());
    if (phase_ == Phase::gathering) {
        const bool all_here = roster_.size() >= size.most + terms().recovery.spares;
        if (usable > 0) last_call_ = all_here ? now : now + terms().recovery.last_call;
    } else if (!forming() && usable > std::ssize(order_)) {
        // Nodes tend to come in bunches, and each change costs every rank its start.
        last_call_ = usable == size.usable(size.most) ? now : now + terms().recovery.last_call;
    }
    if (forming()) form_or_wait(now);
}

void Job::form_or_wait(TimePoint now) {
    const bool enough = roster_.job_size().usable(roster_.size()) > 0;
    const bool due = phase_ == Phase::gathering ? now >= std::min(last_call_, join_deadline_) : now >= pause_end_;
    if (now >= last_call_) last_call_ = never;
    if (enough && due) {
        form(round_members());
    } else if (!enough && now >= join_deadline_) {
        finish({exit_code::deadline,
                fmt::format("--join-timeout passed: {}{}", describe_shortage(),
                            phase_ == Phase::gathering ? "; check that dlaunch was started there and can reach this job"
                                                       : "; " + change_)});
    }
}

std::string Job::describe_shortage() const {
    if (phase_ == Phase::gathering) return roster_.roll_call();
    const JobSize size = roster_.job_size();
    const int needed = (size.least + size.multiple - 1) / size.multiple * size.multiple;
    return fmt::format("the job needs {} and has {}", count_of(needed, "node"), roster_.size());
}

void Job::form(const std::vector<MemberId>& round_members) {
    const bool first = phase_ == Phase::gathering;
    const std::size_t nodes_before = order_.size();
    std::erase_if(seats_, [](const auto& entry) { return entry.second.lost; });
    for (auto& [id, seat] : seats_) seat.placement.reset();
    order_ = round_members;
    for (const MemberId id : order_) seats_.at(id).placement.emplace();
    last_call_ = never;
    if (first) roster_.settle_terms(roster_.at(order_.front()));
    if (first && !passes_checks()) return;

    if (!change_.empty()) {
        announce(
            fmt::format("{}\ngoing on with {}{}", change_, count_of(std::ssize(order_), "node"),
                        order_.size() == nodes_before ? ", as before" : fmt::format(" in place of {}", nodes_before)));
    }
    begin_attempt();
    for (const auto& [id, seat] : seats_) {
        if (!seat.placement) order(id, Standby{attempt_, true, true});
    }
}

bool Job::passes_checks() {
    std::vector<const Member*> members;
    for (const MemberId id : roster_.in_order()) members.push_back(&roster_.at(id));
    const std::vector<JobFinding> findings = check_nodes(members);
    if (const std::string errors = describe_fatal(findings, members); !errors.empty()) {
        finish({exit_code::cannot_run, errors + "\nno rank was started; --no-checks goes on regardless"});
        return false;
    }
    // Once for the job, and not once for each node.
    const auto first_link = seats_.at(order_.front()).link;
    if (first_link && !findings.empty()) outbox_.push_back({*first_link, Note{describe(findings, "warning: ")}});
    return true;
}

void Job::grow(TimePoint now) {
    last_call_ = never;
    // A job that is finishing, or failing, is left to it.
    if (awaited_.size() < order_.size() || blame_.anything_amiss() || round_members().size() <= order_.size()) return;
    std::vector<std::string> hosts;
    for (const MemberId id : round_members()) {
        if (!seats_.at(id).placement) hosts.push_back(seats_.at(id).host);
    }
    change_ = fmt::format("{} joined", list_some(hosts));
    stopped_for_change_ = true;
    stop_ranks(SIGTERM, false, now);
}

void Job::regroup(Duration pause, TimePoint now) {
    changed_ = true;
    if (phase_ != Phase::regrouping) {
        phase_ = Phase::regrouping;
        phase_began_ = now;
        pause_end_ = last_call_ = now + pause;
        blame_ = {};
        for (const auto& [id, seat] : seats_) order(id, Standby{attempt_, resilient_, !seat.placement});
    }
    join_deadline_ = std::max(pause_end_, now) + terms().join_timeout;
    next_note_ = now + 5s;
    if (roster_.job_size().usable(roster_.size()) == 0)
        announce(
            fmt::format("{}\n{}; waiting {} for more", change_, describe_shortage(), describe(terms().join_timeout)));
    form_or_wait(now);
}

void Job::end_attempt_if_over(TimePoint now) {
    if (!awaited_.empty()) return;
    conclude_inquiries(never);
    const Verdict verdict = blame_.verdict();
    const std::vector<int>& final_codes = terms().recovery.no_restart_on;
    const bool of_program = verdict.details.culprit || verdict.exit_code == exit_code::deadline;
    // After a node's loss, a rank that failed may have failed of that.
    const bool listed = of_program && std::ranges::count(final_codes, verdict.exit_code) > 0 &&
                        (change_.empty() || blame_.knows_cause());
    const bool is_free = !change_.empty() && (change_may_harm_ || stopped_for_change_ || !of_program);
    if (doomed_ || listed || blame_.was_told_to_stop() || !blame_.anything_amiss() ||
        (!is_free && restarts_ == terms().max_restarts)) {
        finish(verdict);
        return;
    }

    for (const MemberId id : order_) {
        const std::optional<Verdict> leaving = seats_.at(id).leaving;
        if (!leaving || seats_.at(id).lost) continue;
        if (roster_.size() == 1) {
            finish(*leaving);
            return;
        }
        remove(id, *leaving, *leaving);
    }
    const std::string exception = verdict.details.culprit.value_or(Culprit{}).evidence.exception;
    const std::string failure =
        fmt::format("{}{}", verdict.reason, exception.empty() ? "" : ": " + printable(exception));
    if (is_free) {
        if (of_program && blame_.knows_cause())
            announce(failure + "; no restart is spent, since a node went in the same attempt");
        regroup({}, now);
        return;
    }

    const Duration lasted = std::chrono::floor<Duration>(now - phase_began_);
    const Duration pause =
        back_off_.after(lasted, blame_.signature(), blame_.ranks_alike(), round_.placement.world_size);
    announce(fmt::format("{}; restart {} of {}{}", failure, ++restarts_, terms().max_restarts,
                         pause > 0ms ? fmt::format(" in {}, since it keeps failing at once", describe(pause)) : ""));
    regroup(pause, now);
}

}  // namespace dlaunch
