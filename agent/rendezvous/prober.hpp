#pragma once

#include <map>

#include "agent/plan/survey.hpp"
#include "common/net/dial.hpp"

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
    Async<> probe(Probe order, std::vector<std::string> own_picks);

    EventLoop& loop_;
    Address daemon_address_;
    Hello hello_;
    std::function<void(const Probed&)> done_;
    std::map<std::string, Address> sources_;
    Coroutine probing_;
};

}  // namespace dlaunch
