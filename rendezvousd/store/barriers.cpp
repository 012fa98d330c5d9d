#include "rendezvousd/store/barriers.hpp"

#include "common/protocol/store_messages.hpp"
#include "common/text.hpp"

namespace dlaunch {

Barriers::Release Barriers::arrive(Ticket ticket, const std::string& name, std::int64_t size,
                                   std::optional<int> member) {
    const auto refuse = [&](const std::string& why) {
        return Release{{ticket}, fmt::format("barrier {}{}", quote(name), why)};
    };
    if (size < 1 || size > store_limit::barrier_members) {
        return refuse(fmt::format(" must have 1 to {} members, not {}", store_limit::barrier_members, size));
    }
    if (member && (*member < 0 || *member >= size))
        return refuse(fmt::format(" of {} has no member {}", size, *member));

    const auto [entry, is_new] = barriers_.try_emplace(name, Barrier{static_cast<int>(size)});
    if (is_new) name_bytes_ += name.size();
    Barrier& barrier = entry->second;
    if (barrier.size != size) return refuse(fmt::format(" is waiting for {} members, not {}", barrier.size, size));
    if (member && !barrier.members.insert(*member).second)
        return refuse(fmt::format(" already has member {}", *member));

    barrier.arrivals.emplace(ticket, member);
    by_ticket_.emplace(ticket, entry);
    return std::ssize(barrier.arrivals) == size ? release(entry, {}) : Release{};
}

Barriers::Release Barriers::time_out(Ticket ticket) {
    const auto found = by_ticket_.find(ticket);
    if (found == by_ticket_.end()) return {};
    const auto& [name, barrier] = *found->second;

    std::string failure =
        fmt::format("barrier {} timed out with {} of {} members", quote(name), barrier.arrivals.size(), barrier.size);
    if (barrier.members.size() == barrier.arrivals.size()) {
        std::vector<int> missing;
        for (int member = 0; member < barrier.size; ++member) {
            if (!barrier.members.contains(member)) missing.push_back(member);
        }
        failure +=
            fmt::format("{}{} never came", missing.size() == 1 ? "; member " : "; members ", number_ranges(missing));
    }
    return release(found->second, std::move(failure));
}

std::optional<std::pair<std::string, int>> Barriers::awaited_by(Ticket ticket) const {
    const auto found = by_ticket_.find(ticket);
    if (found == by_ticket_.end()) return std::nullopt;
    return std::pair{found->second->first, found->second->second.size};
}

void Barriers::withdraw(Ticket ticket) {
    const auto entry = by_ticket_.extract(ticket);
    if (!entry) return;
    Barrier& barrier = entry.mapped()->second;
    if (const auto member = barrier.arrivals.extract(ticket).mapped()) barrier.members.erase(*member);
    if (barrier.arrivals.empty()) release(entry.mapped(), {});
}

Barriers::Release Barriers::release(BarrierRef barrier, std::string failure) {
    Release released{{}, std::move(failure)};
    for (const auto& [ticket, member] : barrier->second.arrivals) {
        released.tickets.push_back(ticket);
        by_ticket_.erase(ticket);
    }
    name_bytes_ -= barrier->first.size();
    barriers_.erase(barrier);
    return released;
}

}  // namespace dlaunch
