#include "launcher/fan_out/agent_links.hpp"

#include <algorithm>
#include <utility>

#include "common/overloaded.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"

namespace dlaunch {

AgentLinks::AgentLinks(EventLoop& loop, OutputSink& sink, std::vector<std::string> hosts, Duration heartbeat_timeout,
                       Handlers handlers)
    : sink_{sink},
      hosts_{std::move(hosts)},
      heartbeat_timeout_{heartbeat_timeout},
      handlers_{std::move(handlers)},
      beat_{loop} {
    for (int node = 0; const std::string& host : hosts_) node_by_host_.emplace(host, node++);
    beat();
    sink_.on_drained([this] {
        if (sink_.congested(Channel::output) || sink_.congested(Channel::errors)) return;
        for (const Remote& agent : agents_) agent.link->stream().resume();
    });
}

void AgentLinks::adopt(std::unique_ptr<Link> link) {
    const auto agent = agents_.insert(agents_.end(), {std::move(link)});
    agent->link->start(
        launch_frame_limit,
        {.frame = [this, agent](std::string_view body) { receive(agent, body); },
         .closed = [this, agent](const Transfer&) { lose(agent, "its agent exited, or its connection broke"); }});
}

void AgentLinks::receive(RemoteRef agent, std::string_view body) {
    agent->heartbeat.heard();
    last_heard_ = agent->node;
    if (is_later_launch_message(body)) return;
    const auto message = decode_launch(body);
    if (!message || agent->node.has_value() == std::holds_alternative<AgentArrival>(*message)) {
        lose(agent, "it sent a message that this version of dlaunch does not know");
        return;
    }
    std::visit(Overloaded{[&](const AgentArrival& present) { introduce(agent, present); },
                          [&](const Output& output) {
                              active_ = true;
                              sink_.write(output.rank, output.channel, output.bytes, output.prefix);
                              if (sink_.congested(output.channel)) agent->link->stream().pause();
                          },
                          [&](const Note& note) { sink_.say(printable_lines(note.text)); },
                          [&](const Verdict& verdict) {
                              end(agent, Ending{agent->node.value_or(0), verdict.exit_code == 0
                                                                             ? Verdict{.of_job = verdict.of_job}
                                                                             : sanitized_failure(verdict)});
                          },
                          [&](const RollCall& count) { sink_.show_count(printable(count.text, 1000), count.fleeting); },
                          [&](const auto&) { handlers_.message(agent->node.value_or(0), *message); }},
               *message);
}

void AgentLinks::introduce(RemoteRef agent, const AgentArrival& present) {
    // srun starts all agents with one command, so they know their hosts but not their numbers.
    const auto by_host = node_by_host_.find(present.node);
    const auto node = parse_integer(present.node).value_or(by_host != node_by_host_.end() ? by_host->second : -1);
    const auto launch =
        node >= 0 && node < std::ssize(hosts_) ? handlers_.present(static_cast<int>(node), present) : std::nullopt;
    if (!launch) {
        end(agent, std::nullopt);
        return;
    }
    if (present.returning) agents_.remove_if([&](const Remote& earlier) { return earlier.node == node; });
    agent->node = static_cast<int>(node);
    agent->link->send(encode_launch(*launch));
}

void AgentLinks::beat() {
    beat_.after(LinkHeartbeat::interval(heartbeat_timeout_), [this] {
        for (auto next = agents_.begin(); next != agents_.end();) {
            const auto agent = next++;
            // Its heartbeats are queued behind output that the reader has not taken.
            if (agent->link->stream().paused()) agent->heartbeat.heard();
            if (!agent->heartbeat.tick()) lose(agent, fmt::format("no heartbeat for {}", describe(heartbeat_timeout_)));
        }
        tell_all(Heartbeat{});
        beat();
    });
}

void AgentLinks::lose(RemoteRef agent, const std::string& how) {
    const std::optional<int> node = agent->node;
    end(agent,
        node ? std::optional{Ending{
                   *node, loss_verdict(fmt::format("node {}, {}", *node, hosts_[static_cast<std::size_t>(*node)]), how),
                   true}}
             : std::nullopt);
}

void AgentLinks::end(RemoteRef agent, const std::optional<Ending>& ending) {
    agents_.erase(agent);
    handlers_.ended(ending);
}

void AgentLinks::tell_all(const LaunchMessage& message) {
    const std::string frame = encode_launch(message);
    for (const Remote& agent : agents_) agent.link->send(frame);
}

bool AgentLinks::tell(int node, const LaunchMessage& message) {
    const auto agent = std::ranges::find(agents_, node, &Remote::node);
    if (agent != agents_.end()) agent->link->send(encode_launch(message));
    return agent != agents_.end();
}

bool AgentLinks::tell_any(const LaunchMessage& message) {
    return (last_heard_ && tell(*last_heard_, message)) ||
           (!agents_.empty() && tell(agents_.front().node.value_or(-1), message));
}

std::set<int> AgentLinks::close_all() {
    std::set<int> nodes;
    for (const Remote& agent : agents_) {
        if (agent.node) nodes.insert(*agent.node);
    }
    agents_.clear();
    return nodes;
}

bool AgentLinks::take_activity() {
    const bool held = std::ranges::any_of(agents_, [](const Remote& agent) { return agent.link->stream().paused(); });
    // It counts next time too: the reader may go on just before then, with nothing read from the link yet.
    return std::exchange(active_, held) || held;
}

}  // namespace dlaunch
