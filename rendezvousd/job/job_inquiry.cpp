// Looking into a running job: for a stall, for a hang, or because somebody asks.

#include <algorithm>
#include <csignal>

#include "common/failure.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"
#include "rendezvousd/diagnosis/stall.hpp"
#include "rendezvousd/job/job.hpp"

namespace dlaunch {
namespace {

using Trouble = JobSymptoms::Trouble;

constexpr Duration answer_timeout = 3s;
constexpr std::size_t most_inquiries = 8;

}  // namespace

void Job::on(MemberId id, const Symptoms& symptoms, TimePoint now) {
    if (phase_ != Phase::running || symptoms.attempt != attempt_) return;
    symptoms_.record(id, id == order_.front(), symptoms);
    // The first node speaks for the store even when its own ranks have ended.
    if (!awaited_.contains(id)) symptoms_.ranks_ended(id);
    look_for_trouble(now);
}

void Job::look_for_trouble(TimePoint now) {
    if (phase_ != Phase::running || awaited_.empty()) return;
    const auto trouble = symptoms_.trouble(awaited_.size());
    if (!trouble || std::ranges::any_of(inquiries_, [](const auto& entry) { return entry.second.trouble.has_value(); }))
        return;
    // A stall may be a legitimate wait, so no rank is paused for it.
    inquire({.trouble = trouble}, trouble == Trouble::hang ? Depth::stacks : Depth::gentle_stacks, now);
}

void Job::on(MemberId id, const Query& query, TimePoint now) { answer(seats_.at(id).link.value_or(0), query, now); }

void Job::answer(LinkId asker, const Query& query, TimePoint now) {
    if (inquiries_.size() >= most_inquiries) {
        outbox_.push_back({asker, RankStatus{.id = query.id, .state = "busy with other queries"}});
    } else {
        inquire({.asker = asker, .query = query.id}, query.depth, now);
    }
}

void Job::inquire(Inquiry inquiry, Depth depth, TimePoint now) {
    const Inquire question{++last_inquiry_, depth, inquiry.trouble && inquiry.trouble != Trouble::hang};
    for (const MemberId id : order_) {
        const std::optional<LinkId>& link = seats_.at(id).link;
        if (!link || !ranks_run()) continue;
        inquiry.awaited.insert(id);
        outbox_.push_back({*link, question});
    }
    inquiry.deadline = now + answer_timeout + (depth == Depth::states ? 0ms : stack_timeout);
    inquiries_.emplace(question.id, std::move(inquiry));
    conclude_inquiries(now);
}

void Job::on(MemberId id, const RankStatus& status, TimePoint now) {
    const auto found = inquiries_.find(status.id);
    if (found == inquiries_.end() || !found->second.awaited.contains(id)) return;
    RankStatus& answer = found->second.answers[id];
    merge_status(status, answer);
    const bool excessive =
        std::ssize(answer.ranks) > seats_.at(id).ranks || std::ssize(answer.waits) > 8 * most_members;
    if (status.last || excessive) found->second.awaited.erase(id);
    conclude_inquiries(now);
}

void Job::conclude_inquiries(TimePoint now) {
    const auto is_over = [now](const auto& entry) {
        return entry.second.awaited.empty() || now >= entry.second.deadline;
    };
    for (auto over = std::ranges::find_if(inquiries_, is_over); over != inquiries_.end();
         over = std::ranges::find_if(inquiries_, is_over)) {
        conclude(inquiries_.extract(over).mapped(), now);
    }
}

void Job::conclude(const Inquiry& inquiry, TimePoint now) {
    if (!inquiry.trouble) {
        for (RankStatus& part : split_status(compile(inquiry))) outbox_.push_back({inquiry.asker, std::move(part)});
        return;
    }
    if (phase_ != Phase::running || awaited_.empty()) return;
    const RankStatus status = compile(inquiry);
    if (inquiry.trouble == Trouble::hang) {
        if (symptoms_.hung(awaited_.size())) declare_hang(status, now);
        return;
    }

    // A silent job whose ranks wait in the store has the better explanation.
    std::string text = explain_waits(status, terms().stall_warning);
    symptoms_.explained(text.empty() ? *inquiry.trouble : Trouble::waits);
    if (text.empty() && inquiry.trouble == Trouble::silence)
        text = explain_silence(status, terms().stall_warning, terms().hosted_store);
    if (!text.empty()) announce(std::move(text));
    look_for_trouble(now);
}

void Job::declare_hang(const RankStatus& status, TimePoint now) {
    const std::string time = describe(terms().hang_timeout);
    const std::optional<int> rank = symptoms_.stopped_beating();
    Verdict verdict{
        exit_code::deadline,
        fmt::format(
            "--hang-timeout passed: {}",
            rank ? fmt::format(
                       "a heartbeat file was not touched for {} (rank {}'s, which may only be waiting for another)",
                       time, *rank)
                 : fmt::format("no rank has written output for {}", time))};
    // What fits a report.
    const std::size_t groups = std::clamp<std::size_t>(group_stacks(status.ranks).size(), 1, 3);
    verdict.details.stacks = describe_stacks(status.ranks, groups, 19 / groups - 1);
    verdict.details.whole_stacks = describe_stacks(status.ranks, 16, SIZE_MAX).substr(0, 24U << 10U);
    // A restart leaves no report, and this is the only time that the stacks can be seen.
    if (restarts_ < terms().max_restarts) announce(fmt::format("{}\n{}", verdict.reason, verdict.details.stacks));
    blame_.other_cause(verdict, now);
    stop_ranks(SIGTERM, false, now);
}

RankStatus Job::compile(const Inquiry& inquiry) const {
    RankStatus status{.id = inquiry.query, .state = describe_state()};
    for (const auto& [id, seat] : seats_) {
        if (!seat.placement && !verdict_) status.spares.push_back(seat.host);
    }
    for (const MemberId id : order_) {
        const Seat& seat = seats_.at(id);
        if (!seat.placement || forming() || verdict_) continue;
        const auto found = inquiry.answers.find(id);
        RankStatus answer = found == inquiry.answers.end() ? RankStatus{} : found->second;
        answer.ranks.resize(static_cast<std::size_t>(seat.ranks));
        int number = seat.placement->first_rank;
        for (RankState& rank : answer.ranks) {
            rank.rank = number++;
            rank.host = seat.host;
            rank.node_rank = seat.placement->node_rank;
            rank.same_stack = false;
        }
        merge_status({.ranks = std::move(answer.ranks),
                      .waits = std::move(answer.waits),
                      .departed_clients = answer.departed_clients},
                     status);
    }
    return status;
}

Progress Job::progress() const {
    return {round_.attempt, restarts_, round_.placement.world_size, round_.placement.nodes};
}

std::string Job::describe_state() const {
    if (verdict_) return fmt::format("exited {}", verdict_->exit_code);
    if (liveness_.cut_off()) return "out of touch";
    if (phase_ == Phase::regrouping && !round_members().empty()) return "waiting to restart";
    if (forming()) return "waiting for nodes: " + describe_shortage();
    if (!ranks_run()) return "starting";
    return phase_ == Phase::running ? "running" : "stopping";
}

}  // namespace dlaunch
