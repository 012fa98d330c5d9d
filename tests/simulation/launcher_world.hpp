#pragma once

#include "agent/launcher_session.hpp"
#include "agent/time_limit/time_limit.hpp"
#include "launcher/fan_out/launcher_lifecycle.hpp"
#include "tests/simulation/launcher_referee.hpp"
#include "tests/simulation/world.hpp"

namespace dlaunch::simulation {

/// A World whose agents are started by the real LauncherLifecycle and each have a real LauncherSession, with stand-ins
/// for the starters. A daemon that is not a standing one is in the launcher's process, and freezes and dies with it.
class LauncherWorld final : public World {
public:
    LauncherWorld(std::uint64_t seed, bool tracing);

protected:
    void begin() override;
    void happen(const Mishap& mishap) override;
    void suspend_job(Duration length) override;
    void round_started(int number, const Round& round) override;
    void agent_exited(int number, const Verdict& verdict) override;
    void job_decided(const Verdict& verdict) override;
    [[nodiscard]] bool daemon_has_left() const override { return false; }
    [[nodiscard]] std::optional<Verdict> finish() override;

private:
    /// A node's starter, and the process that it starts.
    struct Process {
        bool starter_runs = true;
        /// The launcher has not heard from it yet.
        bool awaited = true;
        /// Nothing while there is no process.
        std::optional<LauncherSession> session;
        /// Grows with each session, so that what an earlier one began has no effect.
        int sessions = 0;
        std::optional<AgentLinkId> link;
        TimePoint started;
        TimePoint alarm = never;
    };

    /// A TCP connection between the launcher and an agent.
    struct Wire {
        int node = 0;
        bool open_at_launcher = true;
        TimePoint last_to_launcher;
        TimePoint last_to_agent;
    };

    using SessionEvent = std::function<void(LauncherSession&)>;
    using LauncherEvent = std::function<void(LauncherLifecycle&)>;

    void befall(const LauncherMishap& mishap);
    void disturb_all(Mishap::Kind kind);
    Process& process(int number) { return processes_.at(static_cast<std::size_t>(number)); }
    [[nodiscard]] LauncherScenario::Starter starter_of(int number) const;
    [[nodiscard]] TimePoint soon() { return now_ + dice_.up_to(scenario_.longest_delay); }

    // The network.
    void to_launcher(AgentLinkId link, const LauncherEvent& event);
    void to_session(AgentLinkId link, const SessionEvent& event);
    void send_to_agent(AgentLinkId link, const LaunchMessage& message);
    void send_to_launcher(int number, const LaunchMessage& message);
    void call_launcher(int number, TimePoint when);
    void close_at_launcher(AgentLinkId link);
    void close_at_agent(int number);

    // The launcher.
    void in_launcher(const LauncherEvent& event);
    void perform_in_launcher(const launcher_lifecycle::Action& action);
    void admit(const launcher_lifecycle::Admit& order);
    void end_launcher();
    [[nodiscard]] std::vector<int> awaited_nodes() const;
    [[nodiscard]] TimePoint launcher_frozen_until() const;

    // The time limit.
    void follow_time_limit(Duration until_warning);
    void take_limits_step();
    void warn_ranks(int number);
    void save_if_warned(int number);

    // A node.
    void run_starter(int number);
    void end_starter(int number);
    void open_session(int number, std::optional<TimePoint> call_until);
    void in_session(int number, const SessionEvent& event);
    void in_session_at(TimePoint when, int number, const SessionEvent& event);
    void perform_in_session(int number, const launcher_session::Action& action);
    void prepare(int number, const AgentSpec& spec);
    void end_session(int number, const launcher_session::Exit& exit);

    LauncherScenario launch_;
    LauncherReferee launcher_referee_{referee_};
    AgentSpec spec_;
    /// Nothing once it has exited.
    std::optional<LauncherLifecycle> launcher_;
    TimePoint launcher_suspended_until_;
    SuspensionWatch launcher_watch_;
    TimePoint launcher_alarm_ = never;
    std::optional<TimeLimit> limit_;
    /// Those whose ranks have had the warning.
    std::set<int> saving_attempts_;
    bool is_requeued_ = false;
    std::vector<Process> processes_;
    std::map<AgentLinkId, Wire> wires_;
};

}  // namespace dlaunch::simulation
