#pragma once

#include <list>
#include <map>

#include "agent/plan/survey.hpp"
#include "common/net/dialer.hpp"
#include "common/net/name_lookup.hpp"

namespace dlaunch {

/// Tries each address of a Probe, all at once, and checks that it is this attempt's store that answers.
class Prober {
public:
    /// `daemon_address` stands in for `address_as_given`.
    Prober(EventLoop& loop, const Probe& order, const Address& daemon_address, const Survey& survey,
           std::function<void(const Probed&)> done);

    /// This node's own address on the way to one that was reached.
    [[nodiscard]] std::optional<Address> source_towards(const std::string& address) const;

private:
    void try_address(std::size_t index, const std::vector<Address>& addresses);
    void try_library(int library, const std::string& own_pick, const std::string& first_pick);
    void finish_one();

    EventLoop& loop_;
    Probe order_;
    Hello hello_;
    std::function<void(const Probed&)> done_;
    Probed result_;
    std::map<std::string, Address> sources_;
    std::vector<std::string> own_picks_;
    std::size_t pending_;
    std::list<NameLookup> lookups_;
    std::list<Dialer> dialers_;
};

}  // namespace dlaunch
