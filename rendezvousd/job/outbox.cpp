#include "rendezvousd/job/outbox.hpp"

namespace dlaunch {

Outbox::Outbox(const Membership& members) {
    for (const MemberId id : members.everybody()) {
        if (members.presence(id) != Presence::gone) recipients_.try_emplace(id);
    }
}

void Outbox::connect(MemberId id, LinkId link) {
    Recipient& recipient = recipients_[id];
    if (recipient.link) by_link_.erase(*recipient.link);
    recipient.link = link;
    by_link_[link] = id;
    if (recipient.last_order) send(link, *recipient.last_order);
}

std::optional<MemberId> Outbox::disconnect(LinkId link) {
    const auto entry = by_link_.extract(link);
    if (!entry) return std::nullopt;
    recipients_.at(entry.mapped()).link.reset();
    return entry.mapped();
}

void Outbox::remove(MemberId id, JobMessage last_message) {
    if (const auto link = recipients_.at(id).link) {
        by_link_.erase(*link);
        send(*link, std::move(last_message));
    }
    recipients_.erase(id);
}

bool Outbox::tell(MemberId id, const JobMessage& message) {
    const auto found = recipients_.find(id);
    const auto link = found == recipients_.end() ? std::nullopt : found->second.link;
    if (link) send(*link, message);
    return link.has_value();
}

void Outbox::tell_all(const Membership& members, JobMessage message) {
    const auto clear_lead = [](auto& content) {
        if constexpr (requires { content.lead; }) content.lead = false;
    };
    for (const std::vector<MemberId>& group : {members.round(), members.spares()}) {
        for (const MemberId id : group) {
            if (tell(id, message)) std::visit(clear_lead, message);
        }
    }
}

void Outbox::share_history(const Membership& members, JobHistory history) {
    constexpr std::size_t most_bytes_to_all = 16U << 20U;
    bool is_whole = true;
    for (const std::vector<MemberId>& group : {members.round(), members.spares()}) {
        for (const MemberId id : group) {
            if (tell(id, RankStatus{.id = report_query_id, .history = history}) && std::exchange(is_whole, false))
                history.cut_to(most_bytes_to_all / links());
        }
    }
}

void Outbox::order(MemberId id, const JobMessage& message) {
    if (const auto found = recipients_.find(id); found != recipients_.end()) found->second.last_order = message;
    tell(id, message);
}

std::optional<MemberId> Outbox::member_at(LinkId link) const {
    const auto found = by_link_.find(link);
    return found == by_link_.end() ? std::nullopt : std::optional{found->second};
}

}  // namespace dlaunch
