#pragma once

#include <functional>
#include <map>

#include "agent/lifecycle.hpp"
#include "agent/process/rank_lease.hpp"
#include "common/suspension_watch.hpp"
#include "rendezvousd/server/held_messages.hpp"
#include "tests/simulation/referee.hpp"
#include "tests/support/job_disk.hpp"

namespace dlaunch::simulation {

/// The real Job and Lifecycle, between stand-ins for the clock, the network, the disk, the keepers and the ranks.
class World {
public:
    World(std::uint64_t seed, bool tracing);
    virtual ~World() = default;
    World(const World&) = delete;
    World& operator=(const World&) = delete;

    /// Throws a Violation. Returns the job's verdict, if it got one.
    std::optional<Verdict> run();
    [[nodiscard]] int rounds() const { return referee_.rounds(); }

protected:
    static constexpr Duration shutdown_timeout = 5s;

    struct Node {
        std::optional<Lifecycle> agent;
        /// How many agents it has had.
        int agents = 0;
        TimePoint started;
        bool gone = false;
        std::optional<LinkId> link;
        /// Grows with each Dial, so that an older search gives way.
        int search = 0;
        TimePoint frozen_until;
        TimePoint cut_until;
        SuspensionWatch watch;
        TimePoint alarm = never;

        // The keeper and the ranks.
        bool has_keeper = true;
        std::optional<Round> round;
        RankLease lease;
        TimePoint suspended_until;
        /// What the ranks will do, once they run again.
        std::optional<std::vector<std::function<void()>>> paused;
        bool failed = false;
    };

    /// A TCP connection: in order, and late rather than lost.
    struct Connection {
        int node = 0;
        TimePoint opened;
        bool open_at_daemon = true;
        HeldMessages held;
        TimePoint last_to_daemon;
        TimePoint last_to_agent;
    };

    using Event = std::function<void()>;
    void at(TimePoint when, Event event) {
        events_.emplace(std::pair{std::max(when, now_), ++last_event_}, std::move(event));
    }
    void trace(const std::string& text) const;
    Node& node(int number) { return nodes_.at(static_cast<std::size_t>(number)); }

    // What differs in a world that has a launcher.
    virtual void begin();
    virtual void happen(const Mishap& mishap);
    virtual void round_started(int /*number*/, const Round& /*round*/) {}
    virtual void agent_exited(int /*number*/, const Verdict& /*verdict*/) {}
    virtual void job_decided(const Verdict& /*verdict*/) {}
    /// An embedded daemon goes with the agent that holds it.
    [[nodiscard]] virtual bool daemon_has_left() const { return decided_ && !scenario_.standing_daemon; }
    /// Long after the last mishap. Returns what `run` does.
    [[nodiscard]] virtual std::optional<Verdict> finish();

    /// Whether it would leave ranks with neither their keeper nor an agent that can act. Nothing is promised then.
    [[nodiscard]] bool cannot_be_fenced(const Mishap& mishap);
    /// Whether every node stands still for all of the time, in a phase of the job in which that is promised to be safe.
    [[nodiscard]] bool can_suspend_job();
    virtual void suspend_job(Duration length);

    // The network.
    void to_daemon(LinkId link, Event event);
    void to_agent(LinkId link, const std::function<void(Lifecycle&)>& event);
    void dial(int number, int search);
    void hang_up(int number, bool deliberately);

    // The daemon.
    void in_daemon(const Event& event);
    void daemon_hears(LinkId link, const JobMessage& message, TimePoint sent);
    void admit_agent(LinkId link, const Join& join, TimePoint sent);
    /// As `dlaunchctl evict` does, or without a node `dlaunchctl restart`.
    void intervene(std::optional<int> evicted);
    void settle_daemon();
    /// Writes what is unsaved, and sends what has waited for that.
    void commit();
    void deliver(const Envelope& envelope);
    void close_at_daemon(LinkId link);
    void fill_disk(Duration length);
    /// The agents hear that their connections have closed only after `silence`.
    void kill_daemon(Duration silence = {});
    void restart_daemon(Duration outage, Duration silence = {});

    // A node.
    [[nodiscard]] Join join_of(int number) const;
    void start_agent(int number, const Join& join);
    /// Sets `alarm` as a DeadlineClock would, and calls `wake` then.
    void set_alarm(SuspensionWatch& watch, TimePoint& alarm, TimePoint deadline, Event wake);
    void in_agent(int number, const std::function<void(Lifecycle&)>& event);
    void perform(int number, const Action& action);
    void start_ranks(int number, const Round& round);
    void end_ranks_after(int number, Duration delay, bool by_themselves);
    void end_ranks_unless_paused(int number, Duration delay, bool by_themselves);
    /// Ends the ranks that the node has now, if it still has them.
    [[nodiscard]] Event ending_of_ranks(int number, bool by_themselves);
    void end_ranks(int number, bool by_themselves);
    void fail_rank(int number, RankFailed failure);
    /// The keeper looks at the lease.
    void enforce_lease(int number);
    void suspend_node(int number, Duration length);
    void pause_ranks(int number);
    void in_ranks(int number, Event event);
    [[nodiscard]] Duration time_to_kill() { return dice_.up_to(scenario_.longest_kill); }
    void kill_agent(int number);
    void kill_keeper(int number);

    Dice dice_;
    bool tracing_;
    Scenario scenario_;
    Referee referee_;
    TimePoint now_ = TimePoint{} + 1h;
    std::map<std::pair<TimePoint, std::uint64_t>, Event> events_;
    std::uint64_t last_event_ = 0;

    Job job_;
    bool has_job_ = false;
    std::optional<TimePoint> last_round_formed_;
    JobDisk disk_;
    std::optional<TimePoint> saved_round_formed_;
    TimePoint disk_full_until_;
    std::vector<JournalEntry> unsaved_;
    std::vector<Envelope> held_;
    /// What the referee is to hear of evictions by hand, once they are saved.
    std::vector<Event> unsaved_evictions_;
    bool daemon_down_ = false;
    bool daemon_was_away_ = false;
    bool decided_ = false;
    TimePoint daemon_frozen_until_;
    SuspensionWatch daemon_watch_;
    TimePoint daemon_alarm_ = never;
    std::vector<Node> nodes_;
    std::map<LinkId, Connection> connections_;
};

}  // namespace dlaunch::simulation
