#pragma once

#include <map>
#include <optional>

#include "agent/launch_messages.hpp"
#include "common/net/link.hpp"
#include "launcher/fan_out/link_table.hpp"

namespace dlaunch {

/// The launcher's links to its agents. Their output goes to the sink, at the pace of its reader.
/// What is meant for a link that has been closed is dropped.
class AgentLinks {
public:
    struct Handlers {
        std::function<void(AgentLinkId)> opened;
        std::function<void(AgentLinkId, std::string_view body)> frame;
        /// The other end has gone. The link is kept until `close`.
        std::function<void(AgentLinkId)> closed;
        /// The link is not read for now, because the sink is congested.
        std::function<void(AgentLinkId)> paused;
        /// Every link is read again.
        Callback resumed;
    };

    AgentLinks(OutputSink& sink, Handlers handlers);

    void adopt(std::unique_ptr<Link> link);
    void close(AgentLinkId link) { links_.erase(link); }
    void send(AgentLinkId link, const LaunchMessage& message);
    void broadcast(const LaunchMessage& message);
    /// Writes output that came on this link to the sink.
    void print(AgentLinkId link, const Output& output);

private:
    OutputSink& sink_;
    Handlers handlers_;
    AgentLinkId last_id_ = 0;
    std::map<AgentLinkId, std::unique_ptr<Link>> links_;
};

}  // namespace dlaunch
