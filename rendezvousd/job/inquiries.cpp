#include "rendezvousd/job/inquiries.hpp"

#include <algorithm>

#include "rendezvousd/diagnosis/stall.hpp"

namespace dlaunch {
namespace {

using Trouble = JobSymptoms::Trouble;

constexpr Duration answer_timeout = 3s;
constexpr std::size_t most_inquiries = 8;

/// Whether ranks are at work, so that a stall or a hang would matter.
bool is_at_work(const Attempt& attempt) {
    return attempt.state() == Attempt::State::running && attempt.members_with_ranks() > 0;
}

/// The host of the member that has the address of this ADDRESS:PORT. Empty if none has.
std::string find_host_at(const std::string& target, const Membership& members) {
    const std::string address = Endpoint::parse(target).value_or(Endpoint{}).host;
    for (const Member* member : members.round_members()) {
        if (std::ranges::count(member->addresses, address) > 0 ||
            std::ranges::count(member->library_addresses, address) > 0)
            return member->host;
    }
    return {};
}

}  // namespace

void Inquiry::add_ranks_to(RankStatus& status, const Membership& members) const {
    for (const MemberId id : members.round()) {
        const Member& member = members.at(id);
        const Placement placement = members.placement(id);
        const auto found = answers.find(id);
        RankStatus answer = found == answers.end() ? RankStatus{} : found->second;
        answer.ranks.resize(static_cast<std::size_t>(member.ranks));
        int number = placement.first_rank;
        for (RankState& rank : answer.ranks) {
            rank.rank = number++;
            rank.host = member.host;
            rank.node_rank = placement.node_rank;
            rank.same_stack = false;
        }
        merge_status({.ranks = std::move(answer.ranks),
                      .waits = std::move(answer.waits),
                      .departed_clients = answer.departed_clients},
                     status);
    }
}

bool Inquiries::note_symptoms(MemberId id, const Symptoms& symptoms, const Membership& members,
                              const Attempt& attempt) {
    if (attempt.state() != Attempt::State::running || symptoms.attempt != attempt.number()) return false;
    symptoms_.record(id, members.is_first(id), symptoms);
    // The first node speaks for the store even when its own ranks have ended.
    if (!attempt.has_ranks(id)) symptoms_.ranks_ended(id);
    return true;
}

bool Inquiries::look_for_trouble(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now) {
    if (!is_at_work(attempt)) return false;
    if (const auto unanswered = symptoms_.take_unanswered();
        unanswered && members.roster().contains(unanswered->member)) {
        outbox.announce(members, explain_unanswered(unanswered->rank, members.at(unanswered->member).host,
                                                    unanswered->target, find_host_at(unanswered->target, members)));
    }
    const auto trouble = symptoms_.trouble(attempt.members_with_ranks());
    if (!trouble || std::ranges::any_of(open_, [](const auto& entry) { return entry.second.trouble.has_value(); }))
        return false;
    // A stall may be a legitimate wait, so no rank is paused for it.
    open({.trouble = trouble}, trouble == Trouble::hang ? Depth::stacks : Depth::gentle_stacks, members, attempt,
         outbox, now);
    return true;
}

void Inquiries::look_for_late_ranks(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now) {
    if (std::ranges::none_of(open_, [](const auto& entry) { return entry.second.trouble == Trouble::timeout; }))
        open({.trouble = Trouble::timeout}, Depth::stacks, members, attempt, outbox, now);
}

bool Inquiries::ask(LinkId asker, const Query& query, const Membership& members, const Attempt& attempt, Outbox& outbox,
                    TimePoint now) {
    if (open_.size() >= most_inquiries) {
        outbox.send(asker, RankStatus{.id = query.id, .state = "busy with other queries"});
        return false;
    }
    open({.asker = asker, .query = query.id}, query.depth, members, attempt, outbox, now);
    return true;
}

void Inquiries::open(Inquiry inquiry, Depth depth, const Membership& members, const Attempt& attempt, Outbox& outbox,
                     TimePoint now) {
    const Inquire question{++last_id_, depth, inquiry.trouble == Trouble::waits || inquiry.trouble == Trouble::silence};
    for (const MemberId id : members.round()) {
        if (attempt.state() != Attempt::State::unstarted && outbox.tell(id, question)) inquiry.awaited.insert(id);
    }
    inquiry.deadline = now + answer_timeout + (depth == Depth::states ? 0ms : stack_timeout);
    open_.emplace(question.id, std::move(inquiry));
}

bool Inquiries::note_answer(MemberId id, const RankStatus& status, const Membership& members) {
    const auto found = open_.find(status.id);
    if (found == open_.end() || !found->second.awaited.contains(id)) return false;
    RankStatus& answer = found->second.answers[id];
    merge_status(status, answer);
    const bool excessive =
        std::ssize(answer.ranks) > members.at(id).ranks || std::ssize(answer.waits) > 8 * most_members;
    if (status.last || excessive) found->second.awaited.erase(id);
    return true;
}

std::optional<Inquiry> Inquiries::take_concluded(TimePoint now) {
    const auto over = std::ranges::find_if(
        open_, [now](const auto& entry) { return entry.second.awaited.empty() || now >= entry.second.deadline; });
    if (over == open_.end()) return std::nullopt;
    return std::move(open_.extract(over).mapped());
}

bool Inquiries::explain(const Inquiry& concluded, const Membership& members, Attempt& attempt, Outbox& outbox,
                        TimePoint now) {
    if (!concluded.trouble || !is_at_work(attempt)) return false;
    const Trouble trouble = *concluded.trouble;
    const JobSettings& settings = members.settings();
    RankStatus status;
    concluded.add_ranks_to(status, members);
    if (trouble == Trouble::hang) {
        if (!symptoms_.hung(attempt.members_with_ranks())) return false;
        attempt.fail(hang_verdict(status, settings.hang_timeout, symptoms_.stopped_beating()), now);
        return true;
    }
    if (trouble == Trouble::timeout) {
        if (auto late = find_late_ranks(std::move(status))) attempt.note_late_ranks(std::move(*late));
        return true;
    }

    // A silent job whose ranks wait in the store has the better explanation.
    std::string text = explain_waits(status, settings.stall_warning);
    symptoms_.explained(text.empty() ? trouble : Trouble::waits);
    if (text.empty() && trouble == Trouble::silence)
        text = explain_silence(status, settings.stall_warning, settings.hosted_store);
    if (!text.empty()) outbox.announce(members, std::move(text));
    look_for_trouble(members, attempt, outbox, now);
    return false;
}

TimePoint Inquiries::next_deadline() const {
    TimePoint deadline = never;
    for (const auto& [id, inquiry] : open_) deadline = std::min(deadline, inquiry.deadline);
    return deadline;
}

}  // namespace dlaunch
