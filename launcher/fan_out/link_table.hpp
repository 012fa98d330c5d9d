#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "agent/link_heartbeat.hpp"

namespace dlaunch {

/// The number of a link between the launcher and an agent. Later links have higher ones.
using AgentLinkId = std::uint64_t;

/// What a launcher knows of its open links: whose each is, which have gone silent, and whether output still flows.
class LinkTable {
public:
    void add(AgentLinkId link) { links_.try_emplace(link); }
    void assign(AgentLinkId link, int node) { links_.at(link).node = node; }
    void remove(AgentLinkId link) { links_.erase(link); }

    void heard(AgentLinkId link);
    void output_arrived() { active_ = true; }
    /// The link is not being read, because the reader of the output is behind.
    void paused(AgentLinkId link);
    void all_resumed();

    /// Counts one heartbeat interval, and returns the links that have been silent for too long.
    [[nodiscard]] std::vector<AgentLinkId> tick();
    /// Whether some link has carried output, or been paused, since the last time that this was asked.
    [[nodiscard]] bool take_activity();

    [[nodiscard]] bool empty() const { return links_.empty(); }
    [[nodiscard]] std::vector<AgentLinkId> all() const;
    /// Nothing until its agent has introduced itself.
    [[nodiscard]] std::optional<int> node_of(AgentLinkId link) const { return links_.at(link).node; }
    [[nodiscard]] std::optional<AgentLinkId> link_of(int node) const;
    /// The link of the agent that was heard from last, or else of the one that came first.
    [[nodiscard]] std::optional<AgentLinkId> most_responsive() const;

private:
    struct Entry {
        std::optional<int> node;
        LinkHeartbeat heartbeat;
        bool paused = false;
    };

    std::map<AgentLinkId, Entry> links_;
    std::optional<int> last_heard_;
    bool active_ = false;
};

}  // namespace dlaunch
