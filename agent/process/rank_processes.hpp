#pragma once

#include <sys/types.h>

#include <array>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "agent/process/children.hpp"
#include "agent/process/keeper_messages.hpp"
#include "agent/process/signal_handlers.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// The keeper's children: one attempt's ranks, and whatever they leave behind.
class RankProcesses {
public:
    /// Ranks get this soft limit on open files, the one that dlaunch was started with.
    RankProcesses(const ChildList& children, pid_t agent, std::uint64_t descriptor_limit)
        : children_{&children}, agent_{agent}, descriptor_limit_{descriptor_limit} {}

    using Streams = std::array<UniqueFd, 4>;

    /// `leased`: the lease still runs. If it does not, no rank begins.
    void spawn(SpawnRank& order, const Streams& streams, bool leased);
    void adopt(const AdoptRank& order, const UniqueFd& gate, bool leased);
    void kill_template() const;
    /// These ranks get the next stop signal late.
    void defer_stop(const std::vector<int>& ranks);
    void all_spawned() { active_ = all_spawned_ = true; }

    /// With `send` false, the scheduler has delivered the signal, and only a rank out of its reach gets it.
    void stop(int signal, Duration grace, bool send, TimePoint now);
    void signal_ranks(int signal, bool send);

    /// Reaps, and ends what is overdue. Call it after every event.
    void advance_to(TimePoint now);
    [[nodiscard]] TimePoint next_deadline() const;
    /// Takes a suspension out of the grace periods.
    void postpone(Duration pause);

    /// Whether a signal has stopped every rank or, once they have ended, every process that they left behind.
    [[nodiscard]] bool all_stopped() const;
    [[nodiscard]] bool active() const { return active_; }
    [[nodiscard]] std::vector<KeeperMessage> take_reports();

private:
    struct Rank {
        int number = 0;
        /// The process group that it began in.
        pid_t group = 0;
        /// The name of --wrap's program, if the process began as that.
        std::string wrapper;
        /// The file that it began as; empty if it was forked from the template.
        std::string path;
        /// Checkpoint signals that dlaunch has found no handler for below it. To die of one is the rank's end.
        std::set<int> own_signals;
        bool signalled = false;
        bool deferred = false;
    };

    /// A process that outlived the ranks.
    struct Leftover {
        TimePoint term_at = never;
        TimePoint kill_at = never;
    };

    void signal_rank(pid_t pid, Rank& rank, int signal, bool send);
    /// Returns false if the child is no sandbox with a program inside.
    bool signal_inside(pid_t child, int signal);
    void note_schedulers_term();
    /// A scheduler that sends a checkpoint signal to every process kills a rank's script. If the program below it has
    /// survived, this makes that the rank, and returns true. The script, `pid`, must not be reaped yet.
    bool follow_surviving_program(pid_t pid, const Rank& rank, int signal, ScriptReader& reader);
    [[nodiscard]] bool outlives_attempts(pid_t child) const { return child == template_ || child == setup_shell_; }
    [[nodiscard]] bool ranks_have_ended() const { return all_spawned_ && ranks_.empty(); }
    [[nodiscard]] bool signalled_nothing() const { return signalled_groups_.empty() && signalled_processes_.empty(); }
    [[nodiscard]] bool killing() const { return give_up_at_ != never; }
    void reap();
    /// Looks at every child, and ends those that are due.
    void sweep(TimePoint now);
    [[nodiscard]] Leftover schedule_end(pid_t child, TimePoint now);
    /// Returns when it is next due.
    TimePoint dismiss_leftover(pid_t child, TimePoint now);
    void clear(std::vector<int> unkillable);

    const ChildList* children_;
    pid_t agent_;
    std::uint64_t descriptor_limit_;
    pid_t template_ = 0;
    pid_t setup_shell_ = 0;
    bool active_ = false;
    bool all_spawned_ = false;
    std::map<pid_t, Rank> ranks_;
    std::set<int> stop_signals_;
    std::set<pid_t> signalled_groups_;
    /// Processes that the stop has reached other than through those groups.
    std::set<pid_t> signalled_processes_;
    /// What ran below a wrapper when that was told to stop. If the wrapper dies, these do not wait for the other ranks,
    /// which may need them for a checkpoint.
    std::set<pid_t> below_wrappers_;
    std::map<pid_t, Leftover> leftovers_;
    TimePoint kill_at_ = never;
    TimePoint deferral_end_ = never;
    TimePoint give_up_at_ = never;
    TimePoint next_sweep_ = never;
    /// No sweep comes before this, whatever happens.
    TimePoint pause_end_;
    std::vector<KeeperMessage> reports_;
};

}  // namespace dlaunch
