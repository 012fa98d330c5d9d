#include "launcher/fan_out/agent_links.hpp"

#include <utility>

namespace dlaunch {

AgentLinks::AgentLinks(OutputSink& sink, Handlers handlers) : sink_{sink}, handlers_{std::move(handlers)} {
    sink_.on_drained([this] {
        if (sink_.congested(Channel::output) || sink_.congested(Channel::errors)) return;
        for (const auto& [id, link] : links_) link->stream().resume();
        handlers_.resumed();
    });
}

void AgentLinks::adopt(std::unique_ptr<Link> link) {
    const AgentLinkId id = ++last_id_;
    Link& adopted = *links_.emplace(id, std::move(link)).first->second;
    handlers_.opened(id);
    adopted.start(launch_frame_limit, {.frame = [this, id](std::string_view body) { handlers_.frame(id, body); },
                                       .closed = [this, id](const Transfer&) { handlers_.closed(id); }});
}

void AgentLinks::send(AgentLinkId link, const LaunchMessage& message) {
    if (const auto found = links_.find(link); found != links_.end()) found->second->send(encode_launch(message));
}

void AgentLinks::broadcast(const LaunchMessage& message) {
    const std::string frame = encode_launch(message);
    for (const auto& [id, link] : links_) link->send(frame);
}

void AgentLinks::print(AgentLinkId link, const Output& output) {
    sink_.write(output.rank, output.channel, output.bytes, output.prefix);
    const auto found = links_.find(link);
    if (found == links_.end() || !sink_.congested(output.channel)) return;
    found->second->stream().pause();
    handlers_.paused(link);
}

}  // namespace dlaunch
