#pragma once

#include <filesystem>
#include <list>
#include <map>
#include <optional>
#include <set>

#include "agent/launch_messages.hpp"
#include "common/os/child_process.hpp"
#include "common/os/signals.hpp"
#include "launcher/plan/plan.hpp"
#include "launcher/ssh/login.hpp"

namespace dlaunch {

/// Runs the starters, a bounded number at a time, and listens to what they say.
class StarterPool {
public:
    struct Handlers {
        /// A starter gave up before the agents of these nodes had called. With no nodes, none can be started.
        std::function<void(const Verdict&, const std::set<int>& nodes)> failed;
        /// The last starter has ended.
        Callback emptied;
    };

    StarterPool(EventLoop& loop, const Plan& plan, const Environment& environment, std::uint64_t descriptor_limit,
                Handlers handlers);

    /// Call it before the loop runs, since it searches PATH. `ticket_for` gives what a command reads on standard input.
    /// A command that `logs_in` has the supplies instead, which must outlive this object.
    void start(std::vector<StarterCommand> commands, std::function<std::string(const StarterCommand&)> ticket_for,
               LoginSupplies* supplies);
    void agent_called(int node);

    /// Starts no more, and ends those that no agent has come through.
    void cancel_pending();
    /// Ends those that are not worth waiting for, once every agent has finished or been given up.
    void end_disposable();
    void signal_all(int signal);

    [[nodiscard]] bool empty() const { return running_.empty(); }
    /// The latest line of a starter that is still awaited, to show with the roll call.
    [[nodiscard]] std::string latest_words() const;

private:
    struct Running {
        Running(EventLoop& loop, StarterCommand started, ChildProcess::Options options)
            : command{std::move(started)},
              process{std::move(options)},
              watch{loop, process.output()},
              settling{loop},
              retry{loop} {}
        StarterCommand command;
        ChildProcess process;
        Watch watch;
        Timer settling;
        /// Pending while one that was dropped waits to start again. It keeps its place, which slows the others down.
        Timer retry;
        /// Kept until the agent has called, and after that only for the sake of its tunnel.
        std::optional<Login> login;
        std::set<int> awaited;
        std::string tail;
        bool output_ended = false;
    };

    void start_more();
    void start_one(StarterCommand command);
    [[nodiscard]] ChildProcess::Options process_options(const StarterCommand& command) const;
    Running& start_login(StarterCommand command, ChildProcess::Options options);
    void listen(Running& starter);
    void reap();
    /// Deals with a starter that has exited before all of its agents have called.
    void exited_early(Running& starter, int exit_code);
    void retry_or_report(Running& starter, const std::string& why);
    void forget(Running& starter);
    void report(Running& starter, const std::string& why);

    EventLoop& loop_;
    const Plan& plan_;
    const Environment& environment_;
    std::uint64_t descriptor_limit_;
    Handlers handlers_;
    std::function<std::string(const StarterCommand&)> ticket_for_;
    LoginSupplies* supplies_ = nullptr;
    /// Where PATH has each starter's program.
    std::map<std::string, std::optional<std::filesystem::path>> programs_;
    std::list<StarterCommand> queued_;
    std::list<Running> running_;
    /// When the first login was dropped since an agent last called.
    TimePoint dropping_since_ = never;
    bool cancelled_ = false;
    SignalWatch deaths_;
};

}  // namespace dlaunch
