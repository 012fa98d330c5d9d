#pragma once

#include <filesystem>

#include "agent/launch_messages.hpp"
#include "common/os/descriptor.hpp"
#include "launcher/fan_out/forwarded_environment.hpp"
#include "launcher/plan/plan.hpp"

namespace dlaunch {

/// The features without which an agent would ignore part of the spec. Beyond the spec's own `needs`, these are
/// options that the daemon never sees, and that therefore work with an older one.
[[nodiscard]] Features needs_of_agents(const AgentSpec& spec);

/// What a launcher tells its agents: first how to reach it, then what to run. Throws a Failure.
class AgentOrders {
public:
    AgentOrders(const Plan& plan, const Environment& environment);

    /// The port that agents call. Open it before asking for a ticket.
    [[nodiscard]] UniqueFd open_port();

    /// `direct`: for an agent on this host.
    [[nodiscard]] LaunchTicket ticket(bool direct) const;
    [[nodiscard]] Launch launch(int node, Duration join_timeout) const;

    [[nodiscard]] std::string identity() const { return ticket_.identity(); }
    [[nodiscard]] const std::string& secret() const { return ticket_.secret; }
    [[nodiscard]] const std::filesystem::path& executable() const { return executable_; }
    [[nodiscard]] std::filesystem::path directory() const { return launch_.directory; }

private:
    const Plan& plan_;
    std::filesystem::path executable_;
    LaunchTicket ticket_;
    /// Tells a standing daemon which agents belong together, even after their job has ended.
    std::string launch_id_;
    Launch launch_;
};

}  // namespace dlaunch
