#include "launcher/fan_out/link_table.hpp"

#include <algorithm>
#include <utility>

namespace dlaunch {

void LinkTable::heard(AgentLinkId link) {
    Entry& entry = links_.at(link);
    entry.heartbeat.heard();
    last_heard_ = entry.node;
}

void LinkTable::paused(AgentLinkId link) { links_.at(link).paused = true; }

void LinkTable::all_resumed() {
    for (auto& [link, entry] : links_) entry.paused = false;
}

std::vector<AgentLinkId> LinkTable::tick() {
    std::vector<AgentLinkId> silent;
    for (auto& [link, entry] : links_) {
        // Its heartbeats are queued behind output that the reader has not taken.
        if (entry.paused) entry.heartbeat.heard();
        if (!entry.heartbeat.tick()) silent.push_back(link);
    }
    return silent;
}

bool LinkTable::take_activity() {
    const bool held = std::ranges::any_of(links_, [](const auto& link) { return link.second.paused; });
    // It counts next time too: the reader may go on just before then, with nothing read from the link yet.
    return std::exchange(active_, held) || held;
}

std::vector<AgentLinkId> LinkTable::all() const {
    std::vector<AgentLinkId> links;
    links.reserve(links_.size());
    for (const auto& [link, entry] : links_) links.push_back(link);
    return links;
}

std::optional<AgentLinkId> LinkTable::link_of(int node) const {
    const auto found = std::ranges::find_if(links_, [&](const auto& link) { return link.second.node == node; });
    return found != links_.end() ? std::optional{found->first} : std::nullopt;
}

std::optional<AgentLinkId> LinkTable::most_responsive() const {
    if (const auto link = last_heard_ ? link_of(*last_heard_) : std::nullopt) return link;
    if (links_.empty() || !links_.begin()->second.node) return std::nullopt;
    return links_.begin()->first;
}

}  // namespace dlaunch
