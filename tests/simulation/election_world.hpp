#pragma once

#include <functional>
#include <map>

#include "rendezvousd/failover/election.hpp"
#include "tests/simulation/referee.hpp"

namespace dlaunch::simulation {

/// The real Election of a few daemons, between stand-ins for their clocks, the network and etcd.
///
/// Daemons are killed, stopped in order, frozen and cut off. etcd is away or full, and applies some requests late or
/// twice. At no moment may two daemons serve, and soon after the last mishap one must.
class ElectionWorld {
public:
    ElectionWorld(std::uint64_t seed, bool tracing);

    /// Throws a Violation. Returns how many terms were served in.
    int run();

private:
    struct Daemon {
        std::optional<Election> election;
        /// What its claims write. Each start has a new id.
        LeaderRecord own;
        /// How fast its clock goes, in hundredths.
        int speed = 100;
        TimePoint frozen_until;
        TimePoint cut_until;
    };
    using Event = std::function<void()>;

    void at(TimePoint when, Event event) { events_.emplace(std::max(when, now_), std::move(event)); }
    void trace(const std::string& text) const;
    [[nodiscard]] TimePoint clock_of(const Daemon& daemon) const;
    [[nodiscard]] TimePoint when_clock_shows(const Daemon& daemon, TimePoint time) const;
    [[nodiscard]] std::int64_t term_of(const Daemon& daemon) const;

    void start(Daemon& daemon);
    /// Once the daemon runs, unless it has been killed by then.
    void in_daemon(Daemon& daemon, TimePoint when, const std::function<void(Election&)>& event);
    void ask(Daemon& daemon);
    /// What LeaderKeys has etcd do.
    [[nodiscard]] Election::Answer apply(const Election::Request& request, const LeaderRecord& own);
    void cause_mishap();
    /// Returns whether a daemon serves.
    bool check_leaders();

    Dice dice_;
    bool tracing_;
    Duration longest_delay_;
    TimePoint now_;
    std::multimap<TimePoint, Event> events_;
    std::vector<Daemon> daemons_;
    int starts_ = 0;
    /// When the last mishap so far is over.
    TimePoint calm_from_;

    LeaderRecord record_;
    std::int64_t revision_ = 1;
    TimePoint away_until_;
    TimePoint full_until_;

    std::int64_t latest_term_ = 0;
    int terms_ = 0;
};

}  // namespace dlaunch::simulation
