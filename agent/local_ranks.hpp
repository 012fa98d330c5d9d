#pragma once

#include <map>

#include "agent/agent_context.hpp"
#include "agent/diagnosis/error_excerpt.hpp"
#include "agent/diagnosis/memory_kills.hpp"
#include "agent/io/rank_input.hpp"
#include "agent/io/rank_output.hpp"
#include "agent/lifecycle.hpp"
#include "agent/process/preloader.hpp"
#include "common/net/link.hpp"

namespace dlaunch {

/// This node's ranks, as the agent sees them: it has the keeper start and stop them, connects their streams, and
/// tells the Lifecycle how each one ended.
class LocalRanks {
public:
    struct Rank {
        int local_rank = 0;
        std::string gpus;
        std::string error_file;
        std::string heartbeat_file;
        /// 0 until it has started.
        int pid = 0;
        TimePoint started;
        std::optional<RankExited> exit;
        /// The failure that it seemed to be dying of when the stop came.
        std::optional<std::pair<RankFailed, TimePoint>> dying_of;
    };

    struct Handlers {
        /// The Lifecycle has been told something.
        Callback act;
        Callback all_started;
    };

    LocalRanks(EventLoop& loop, Keeper& keeper, OutputSink& sink, const AgentSpec& spec, const Survey& survey,
               const AgentContext& context, Lifecycle& lifecycle, Handlers handlers);

    void start(const Round& round, const Environment& network_variables);
    void stop(const action::StopRanks& order);
    void take_input(const Input& input);
    /// Ends the keeper, and calls back once the logs are whole.
    void dismiss(Callback done);

    /// Of the latest attempt, by rank.
    [[nodiscard]] const std::map<int, Rank>& ranks() const { return ranks_; }
    [[nodiscard]] RankOutput& output() { return output_; }

private:
    [[nodiscard]] SpawnRank spawn_order(RankPlan plan) const;
    [[nodiscard]] PreparedRank prepare(RankPlan plan);
    /// Returns the master of its pty, if it has one.
    UniqueFd connect_input(PreparedRank& rank);
    void spawn(std::vector<PreparedRank> ranks);

    void hear_keeper(const KeeperMessage& message);
    void rank_exited(const RankExited& exit);
    /// What the rank has left so far. Sets `doubtful` if only its output speaks of an exception.
    [[nodiscard]] RankFailed examine(int number, Ending ending);
    void cleared(const std::vector<int>& unkillable);
    void lose_keeper(const std::string& how);
    void end();

    EventLoop& loop_;
    Keeper& keeper_;
    OutputSink& sink_;
    const AgentSpec& spec_;
    const Survey& survey_;
    const AgentContext& context_;
    Lifecycle& lifecycle_;
    Handlers handlers_;

    Link keeper_link_;
    bool keeper_lost_ = false;
    Timer keeper_deadline_;
    std::optional<Preloader> preloader_;
    RankOutput output_;
    std::optional<RankInput> input_;
    std::optional<TerminalShape> terminal_;

    std::map<int, Rank> ranks_;
    std::size_t started_ = 0;
    int ended_unaided_ = 0;
    bool stopping_ = false;
    std::string log_folder_;
    std::optional<MemoryKills> memory_kills_;
};

}  // namespace dlaunch
