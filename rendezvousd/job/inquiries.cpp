#include "rendezvousd/job/inquiries.hpp"

#include <algorithm>

#include "rendezvousd/diagnosis/evidence_words.hpp"
#include "rendezvousd/diagnosis/ras_traces.hpp"
#include "rendezvousd/diagnosis/stall.hpp"

namespace dlaunch {
namespace {

using Trouble = JobSymptoms::Trouble;

constexpr Duration answer_timeout = 3s;
constexpr std::size_t most_inquiries = 8;
constexpr std::size_t most_sequences_with_arrivals = 8;
/// For ranks that are about to be stopped.
constexpr Inquire full_look{.depth = Depth::stacks, .traces = TraceRequest{.detailed = true}};

/// Whether ranks are at work, so that a stall or a hang would matter.
bool is_at_work(const Attempt& attempt) {
    return attempt.state() == Attempt::State::running && attempt.members_with_ranks() > 0;
}

/// Once a rank has failed, the others' collectives no longer show how the job was doing.
bool is_worth_following(const Attempt& attempt) { return is_at_work(attempt) && !attempt.blame().anything_amiss(); }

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

HostsByAddress list_addresses(const Membership& members) {
    HostsByAddress hosts;
    for (const Member* member : members.round_members()) {
        for (const std::string& address : member->addresses) hosts[address].insert(member->host);
    }
    return hosts;
}

}  // namespace

void Inquiry::add_ranks_to(RankStatus& status, const Membership& members, TimePoint now) const {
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
        std::erase_if(answer.traces, [&](const RankTrace& trace) {
            return trace.rank < placement.first_rank || trace.rank >= number;
        });
        const Duration age = made.contains(id) ? time_until(now, made.at(id)) : Duration{};
        for (RankTrace& trace : answer.traces) {
            trace.arrivals.resize(std::min(trace.arrivals.size(), most_sequences_with_arrivals));
            for (Arrivals& arrivals : trace.arrivals) arrivals.first_age += age;
        }
        for (NodeEvidence& seen : answer.node_evidence) seen.host = member.host;
        merge_status({.ranks = std::move(answer.ranks),
                      .waits = std::move(answer.waits),
                      .departed_clients = answer.departed_clients,
                      .traces = std::move(answer.traces),
                      .node_evidence = std::move(answer.node_evidence)},
                     status);
    }
    if (ras_asker && answers.contains(*ras_asker)) place_ras_traces(list_addresses(members), status);
}

void Inquiries::attempt_began() {
    symptoms_ = {};
    collectives_ = {};
    clocks_ = {};
    ras_turn_ = 0;
}

bool Inquiries::note_symptoms(MemberId id, const Symptoms& symptoms, const Membership& members, const Attempt& attempt,
                              TimePoint now) {
    if (attempt.state() != Attempt::State::running || symptoms.attempt != attempt.number()) return false;
    symptoms_.record(id, members.is_first(id), symptoms);
    // The first node speaks for the store even when its own ranks have ended.
    if (!attempt.has_ranks(id)) symptoms_.ranks_ended(id);
    if (symptoms.has_collectives)
        collectives_.begin(members.settings().stall_warning, members.placement(id).world_size, now);
    return true;
}

void Inquiries::note_heartbeat(const std::string& host, const Heartbeat& heartbeat, TimePoint now) {
    if (collectives_.began()) clocks_.heard(host, heartbeat.sent_at, now);
}

bool Inquiries::look_for_trouble(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now) {
    if (!is_at_work(attempt)) return false;
    if (const auto unanswered = symptoms_.take_unanswered();
        unanswered && members.roster().contains(unanswered->member)) {
        outbox.announce(members, explain_unanswered(unanswered->rank, members.at(unanswered->member).host,
                                                    unanswered->target, find_host_at(unanswered->target, members)));
    }
    const auto trouble = symptoms_.trouble(attempt.members_with_ranks());
    const auto is_for_trouble = [](const auto& entry) {
        return entry.second.trouble.value_or(Trouble::collectives) != Trouble::collectives;
    };
    if (!trouble || std::ranges::any_of(open_, is_for_trouble)) return false;
    // A stall may be a legitimate wait, so no rank is paused for it.
    open({.trouble = trouble},
         trouble == Trouble::hang ? full_look : Inquire{.depth = Depth::gentle_stacks, .about_store = true}, members,
         attempt, outbox, now);
    return true;
}

void Inquiries::look_for_late_ranks(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now) {
    if (std::ranges::none_of(open_, [](const auto& entry) { return entry.second.trouble == Trouble::timeout; }))
        open({.trouble = Trouble::timeout}, full_look, members, attempt, outbox, now);
}

void Inquiries::follow_collectives(const Membership& members, const Attempt& attempt, Outbox& outbox, TimePoint now) {
    if (!is_worth_following(attempt) || now < collectives_.next_look()) return;
    const TraceRequest request = collectives_.start_look(now);
    open({.trouble = Trouble::collectives},
         {.depth = request.detailed ? Depth::gentle_stacks : Depth::states, .traces = request}, members, attempt,
         outbox, now);
}

bool Inquiries::ask(LinkId asker, const Query& query, const Membership& members, const Attempt& attempt, Outbox& outbox,
                    TimePoint now) {
    if (open_.size() >= most_inquiries) {
        outbox.send(asker, RankStatus{.id = query.id, .state = "busy with other queries"});
        return false;
    }
    open({.asker = asker, .query = query.id}, {.depth = query.depth}, members, attempt, outbox, now);
    return true;
}

void Inquiries::open(Inquiry inquiry, Inquire question, const Membership& members, const Attempt& attempt,
                     Outbox& outbox, TimePoint now) {
    question.id = ++last_id_;
    if (question.traces && !members.round().empty())
        inquiry.ras_asker = members.round().at(ras_turn_ % members.round().size());
    for (const MemberId id : members.round()) {
        if (question.traces) question.traces->ask_ras = id == inquiry.ras_asker;
        if (attempt.state() != Attempt::State::unstarted && outbox.tell(id, question)) inquiry.awaited.insert(id);
    }
    inquiry.opened = now;
    const bool is_routine =
        question.depth == Depth::states && (!question.traces || question.traces->evidence_of.empty());
    inquiry.deadline = now + answer_timeout + (is_routine ? 0ms : hook_timeout + stack_timeout);
    open_.emplace(question.id, std::move(inquiry));
}

bool Inquiries::note_answer(MemberId id, const RankStatus& status, const Membership& members, TimePoint now) {
    const auto found = open_.find(status.id);
    if (found == open_.end() || !found->second.awaited.contains(id)) return false;
    RankStatus& answer = found->second.answers[id];
    merge_status(status, answer);
    const Member& member = members.at(id);
    if (status.last && !answer.traces.empty()) found->second.made[id] = clocks_.heard(member.host, status.made_at, now);
    const int traced_ranks = id == found->second.ras_asker ? members.placement(id).world_size : member.ranks;
    const bool excessive = std::ssize(answer.ranks) > member.ranks || std::ssize(answer.waits) > 8 * most_members ||
                           std::ssize(answer.traces) > most_traces_per_rank * traced_ranks ||
                           std::ssize(answer.node_evidence) > most_ranks_per_member || !answer.findings.empty();
    if (status.last || excessive) found->second.awaited.erase(id);
    return true;
}

void Inquiries::close_all(TimePoint now) {
    for (auto& [id, inquiry] : open_) inquiry.deadline = now;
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
    concluded.add_ranks_to(status, members, now);
    if (trouble == Trouble::collectives) {
        if (!is_worth_following(attempt)) return false;
        // Its ranks may have ended or be stopped, or another job may have RAS's port on its node.
        if (status.traces.empty()) ++ras_turn_;
        for (std::string& note : collectives_.review(status, now)) outbox.announce(members, std::move(note));
        attempt.note_collectives(collectives_, now);
        return false;
    }
    if (trouble == Trouble::hang) {
        if (!symptoms_.hung(attempt.members_with_ranks())) return false;
        attempt.timeline().silent_since(concluded.opened - settings.hang_timeout);
        const Verdict verdict = hang_verdict(status, settings.hang_timeout, symptoms_.stopped_beating());
        attempt.hung(verdict, verdict.details.culprit && !has_ended(status, verdict.details.culprit->rank), now);
        return true;
    }
    if (trouble == Trouble::timeout) {
        explain_victims(std::move(status), attempt);
        return true;
    }

    // A silent job whose ranks wait in the store has the better explanation.
    std::string text = explain_waits(status, settings.stall_warning);
    symptoms_.explained(text.empty() ? trouble : Trouble::waits);
    if (text.empty() && trouble == Trouble::silence)
        text = explain_silence(status, settings.stall_warning, settings.hosted_store && !symptoms_.meet_elsewhere());
    if (!text.empty()) outbox.announce(members, text + describe_all_evidence(status, few_evidence_lines));
    look_for_trouble(members, attempt, outbox, now);
    return false;
}

void Inquiries::explain_victims(RankStatus status, Attempt& attempt) const {
    add_victims(attempt.blame().victims(), status);
    std::optional<Holdup> holdup = explain_timeout(status);
    // NCCL's ranks leave no trace when they time out, and may take the one that they waited for with them.
    const std::optional<Holdup>& earlier = collectives_.holdup();
    const bool is_live = holdup && holdup->finding && holdup->culprit && !holdup->culprit_has_ended;
    if (earlier && !is_live) holdup = earlier;
    if (holdup && holdup->culprit) holdup->culprit_has_ended = has_ended(status, holdup->culprit->rank);
    if (holdup) attempt.note_holdup(std::move(*holdup));
}

void Inquiries::attempt_ended(const Membership& members, Attempt& attempt, Outbox& outbox, TimePoint now) {
    if (attempt.blame().needs_comparison()) {
        RankStatus status;
        Inquiry{}.add_ranks_to(status, members, now);
        for (RankState& rank : status.ranks) rank.life = RankState::Life::exited;
        explain_victims(std::move(status), attempt);
    } else if (!attempt.blame().anything_amiss()) {
        for (std::string& note : collectives_.finish(now)) outbox.announce(members, std::move(note));
        attempt.note_collectives(collectives_, now);
    }
}

TimePoint Inquiries::next_deadline(const Attempt& attempt) const {
    TimePoint deadline = is_worth_following(attempt) ? collectives_.next_look() : never;
    for (const auto& [id, inquiry] : open_) deadline = std::min(deadline, inquiry.deadline);
    return deadline;
}

}  // namespace dlaunch
