#pragma once

#include <list>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "agent/launch_messages.hpp"
#include "agent/link_heartbeat.hpp"
#include "common/net/link.hpp"

namespace dlaunch {

/// The launcher's links to its agents. Their output goes to the sink, at the pace of its reader.
class AgentLinks {
public:
    struct Ending {
        int node = 0;
        Verdict verdict;
        /// Its agent may yet be alive, and call again.
        bool lost = false;
    };

    struct Handlers {
        /// An agent has introduced itself. Returns what it is to run, or nothing to turn it away.
        std::function<std::optional<Launch>(int node, const AgentArrival&)> present;
        /// A link has ended: with the agent's verdict, with one that says it was lost, or before it was anybody's.
        std::function<void(const std::optional<Ending>&)> ended;
        /// Whatever is neither output nor about the link.
        std::function<void(int node, const LaunchMessage&)> message;
    };

    AgentLinks(EventLoop& loop, OutputSink& sink, std::vector<std::string> hosts, Duration heartbeat_timeout,
               Handlers handlers);

    void adopt(std::unique_ptr<Link> link);
    void tell_all(const LaunchMessage& message);
    /// False if that node has no link.
    bool tell(int node, const LaunchMessage& message);
    /// To the agent that has been heard from most lately.
    bool tell_any(const LaunchMessage& message);
    /// Returns the nodes whose links were still open.
    std::set<int> close_all();

    [[nodiscard]] bool empty() const { return agents_.empty(); }
    /// Some link has carried output, or been held up by the sink, since the last time that this was asked.
    [[nodiscard]] bool take_activity();

private:
    struct Remote {
        std::unique_ptr<Link> link;
        std::optional<int> node;
        LinkHeartbeat heartbeat;
    };
    using RemoteRef = std::list<Remote>::iterator;

    void receive(RemoteRef agent, std::string_view body);
    void introduce(RemoteRef agent, const AgentArrival& present);
    void beat();
    void lose(RemoteRef agent, const std::string& how);
    void end(RemoteRef agent, const std::optional<Ending>& ending);

    OutputSink& sink_;
    std::vector<std::string> hosts_;
    std::map<std::string, int> node_by_host_;
    Duration heartbeat_timeout_;
    Handlers handlers_;
    Timer beat_;
    std::list<Remote> agents_;
    std::optional<int> last_heard_;
    bool active_ = false;
};

}  // namespace dlaunch
