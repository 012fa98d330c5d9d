#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "rendezvousd/store/store.hpp"

namespace dlaunch {

/// Reusable barriers. One exists only while somebody waits at it, so its name is free again once it opens.
class Barriers {
public:
    /// Tickets that are done waiting. They passed if `failure` is empty.
    struct Release {
        std::vector<Ticket> tickets;
        std::string failure;
    };

    /// Adds a waiter. One that contradicts those before it is released alone, with the reason.
    [[nodiscard]] Release arrive(Ticket ticket, const std::string& name, std::int64_t size, std::optional<int> member);

    /// Fails everybody at the ticket's barrier, so that none of them is later taken for missing.
    [[nodiscard]] Release time_out(Ticket ticket);

    void withdraw(Ticket ticket);
    /// The name and the size of the ticket's barrier.
    [[nodiscard]] std::optional<std::pair<std::string, int>> awaited_by(Ticket ticket) const;
    /// The size of the barriers' names.
    [[nodiscard]] std::size_t name_bytes() const { return name_bytes_; }

private:
    struct Barrier {
        int size = 0;
        std::map<Ticket, std::optional<int>> arrivals;
        std::set<int> members;
    };
    using BarrierRef = std::map<std::string, Barrier>::iterator;

    Release release(BarrierRef barrier, std::string failure);

    std::map<std::string, Barrier> barriers_;
    std::unordered_map<Ticket, BarrierRef> by_ticket_;
    std::size_t name_bytes_ = 0;
};

}  // namespace dlaunch
