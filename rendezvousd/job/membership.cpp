#include "rendezvousd/job/membership.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "rendezvousd/job/placement.hpp"

namespace dlaunch {

Membership::Membership(const SavedJob& saved, TimePoint now)
    : roster_{from_record(saved.header.settings), saved.header.settings_source}, resilient_{saved.header.resilient} {
    former_.insert(saved.former.begin(), saved.former.end());
    for (const std::string& agent : saved.header.agents) former_.try_emplace(agent);
    if (saved.members.empty()) return;
    next_record_ = saved.members.rbegin()->first + 1;

    std::vector<std::tuple<bool, int, int>> sorted;
    sorted.reserve(saved.members.size());
    for (const auto& [number, record] : saved.members) sorted.emplace_back(record.spare, record.position, number);
    std::ranges::sort(sorted);
    // Ties are broken by id, so the round's members get ids in its order. They end below those of the spares, which
    // keep their positions as their ids.
    const auto first_spare = std::ranges::find_if(sorted, [](const auto& entry) { return std::get<bool>(entry); });
    if (first_spare != sorted.end())
        next_id_ = std::get<1>(*first_spare) - static_cast<int>(first_spare - sorted.begin());
    for (const auto& [spare, position, number] : sorted) restore(number, saved.members.at(number), now);
    if (!records_hold_placements_) place_round();
}

void Membership::restore(int number, const MemberRecord& record, TimePoint now) {
    const MemberId id = record.spare ? std::max(record.position, next_id_) : next_id_;
    next_id_ = id + 1;
    slots_[id] = {number, record.position, record.placement, record.presence, record.reason_to_leave};
    records_hold_placements_ |= record.placement.has_value();
    if (!record.spare) round_.push_back(id);
    if (record.presence == Presence::gone) {
        gone_.emplace(id, from_record(record.agent));
    } else {
        roster_.add(id, from_record(record.agent));
        liveness_.track(id, record.agent.heartbeat_timeout, now);
        if (record.eligibility != Eligibility::eligible) evicted_[id] = record.eligibility;
    }
}

MemberId Membership::add(Member member, const JobSettings& requested, TimePoint now) {
    const MemberId id = next_id_++;
    liveness_.track(id, member.heartbeat_timeout, now);
    roster_.add(id, std::move(member), requested);
    slots_[id] = {.record = next_record_++, .position = id};
    resilient_ |= settings().recovery.expects_losses() || roster_.size() > settings().members;
    mark_changed(id);
    return id;
}

void Membership::set_life(MemberId id, int life) {
    roster_.set_life(id, life);
    mark_changed(id);
}

void Membership::begin_leaving(MemberId id, const Verdict& reason) {
    Slot& slot = slots_.at(id);
    slot.presence = Presence::leaving;
    slot.reason_to_leave = reason;
    mark_changed(id);
}

void Membership::set_eligibility(MemberId id, Eligibility eligibility) {
    evicted_.erase(id);
    if (eligibility != Eligibility::eligible) evicted_[id] = eligibility;
    mark_changed(id);
}

void Membership::remove(MemberId id, const Verdict& why) {
    evicted_.erase(id);
    liveness_.forget(id);
    Member member = roster_.remove(id);
    if (roster_.settled()) {
        former_[member.agent] = {member.life, {why.exit_code, why.reason}};
        changed_former_.insert(member.agent);
        mark_changed(id);
    } else {
        // Nothing is saved before the first round, and an agent that calls again then is a newcomer.
        changed_members_.erase(slots_.at(id).record);
    }
    if (is_spare(id)) {
        slots_.erase(id);
    } else {
        slots_.at(id).presence = Presence::gone;
        gone_.emplace(id, std::move(member));
    }
}

void Membership::form_round() {
    const std::vector<MemberId> before = std::exchange(round_, next_round());
    if (!roster_.settled()) roster_.settle_on(round_.front());

    // A spare takes the position after its predecessor's, which is free: it fills a gap, or comes last.
    int next_position = 0;
    for (const MemberId id : round_) {
        Slot& slot = slots_.at(id);
        if (!slot.placement) slot.position = next_position;
        if (!slot.placement || records_hold_placements_) mark_changed(id);
        next_position = slot.position + 1;
    }
    records_hold_placements_ = false;

    const std::set<MemberId> chosen{round_.begin(), round_.end()};
    for (const MemberId id : before) {
        if (chosen.contains(id)) continue;
        mark_changed(id);
        if (gone_.erase(id) > 0) {
            slots_.erase(id);
        } else {
            slots_.at(id).placement.reset();
            slots_.at(id).position = id;
        }
    }
    place_round();
}

void Membership::place_round() {
    const std::vector<Placement> placements = place_ranks(round_members());
    for (std::size_t index = 0; index < round_.size(); ++index) slots_.at(round_[index]).placement = placements[index];
}

bool Membership::can_do_without(MemberId id) const {
    const auto could_step_in = [&](const auto& entry) {
        return entry.first != id && entry.second.presence == Presence::present &&
               eligibility(entry.first) != Eligibility::barred;
    };
    return settings().recovery.elastic() || std::ranges::count_if(slots_, could_step_in) >= settings().members;
}

bool Membership::has_replacement_for(MemberId id) const {
    const auto stays = [&](const auto& entry) {
        return entry.first != id && entry.second.presence == Presence::present && !is_evicted(entry.first);
    };
    return settings().size().usable(static_cast<int>(std::ranges::count_if(slots_, stays))) > 0;
}

std::vector<const Member*> Membership::round_members() const {
    std::vector<const Member*> members;
    members.reserve(round_.size());
    for (const MemberId id : round_) members.push_back(&at(id));
    return members;
}

std::vector<MemberId> Membership::next_round() const {
    if (!roster_.settled()) return choose_round_members({}, roster_.in_order(), settings().size());
    std::vector<std::optional<MemberId>> places;
    places.reserve(round_.size());
    for (const MemberId id : round_)
        places.push_back(gone_.contains(id) || is_evicted(id) ? std::nullopt : std::optional{id});
    return choose_round_members(places, eligible_spares(), settings().size());
}

std::vector<MemberId> Membership::spares() const {
    std::vector<MemberId> ids;
    for (const auto& [id, slot] : slots_) {
        if (!slot.placement) ids.push_back(id);
    }
    return ids;
}

std::vector<MemberId> Membership::eligible_spares() const {
    std::vector<MemberId> ids = spares();
    std::erase_if(ids, [&](MemberId id) { return is_evicted(id); });
    return ids;
}

std::vector<MemberId> Membership::everybody() const {
    std::vector<MemberId> ids;
    ids.reserve(slots_.size());
    for (const auto& [id, slot] : slots_) ids.push_back(id);
    return ids;
}

std::vector<std::string> Membership::hosts_of(const std::vector<MemberId>& ids) const {
    std::vector<std::string> hosts;
    hosts.reserve(ids.size());
    for (const MemberId id : ids) hosts.push_back(at(id).host);
    return hosts;
}

const FormerRecord* Membership::former(const std::string& agent) const {
    const auto found = former_.find(agent);
    return found == former_.end() ? nullptr : &found->second;
}

void Membership::describe_in(JobRecord& header) const {
    header.settings = to_record(settings());
    header.settings_source = roster_.settings_source();
    header.resilient = resilient_;
    if (!header.verdict) {
        header.members = static_cast<int>(slots_.size());
        return;
    }
    // All that is left to do is to know the agents that call again for the verdict.
    for (const auto& [agent, record] : former_) header.agents.push_back(agent);
    for (const Member* member : roster_.all()) header.agents.push_back(member->agent);
}

MemberRecord Membership::record_of(MemberId id) const {
    const Slot& slot = slots_.at(id);
    return {.agent = to_record(at(id)),
            .presence = slot.presence,
            .reason_to_leave = slot.reason_to_leave,
            .spare = !slot.placement,
            .position = slot.position,
            .placement = records_hold_placements_ ? slot.placement : std::nullopt,
            .eligibility = eligibility(id)};
}

void Membership::take_changes(JobChanges& changes) {
    for (const auto& [number, id] : std::exchange(changed_members_, {}))
        changes.members[number] = slots_.contains(id) ? std::optional{record_of(id)} : std::nullopt;
    for (const std::string& agent : std::exchange(changed_former_, {})) changes.former[agent] = former_.at(agent);
    if (!changes.header.verdict) return;
    for (const auto& [id, slot] : slots_) changes.members[slot.record].reset();
    for (const auto& [agent, record] : former_) changes.former[agent].reset();
}

}  // namespace dlaunch
