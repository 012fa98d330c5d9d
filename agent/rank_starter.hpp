#pragma once

#include <deque>

#include "agent/agent_context.hpp"
#include "agent/diagnosis/local_rank.hpp"
#include "agent/io/rank_input.hpp"
#include "agent/io/rank_output.hpp"
#include "agent/io/rank_terminals.hpp"
#include "agent/process/preloader.hpp"
#include "common/failure.hpp"

namespace dlaunch {

/// Starts this node's ranks for each attempt: it plans them, connects their streams, and hands them to the keeper or to
/// the preload template.
class RankStarter {
public:
    struct Handlers {
        /// The attempt's logs are ready, and these ranks are about to start.
        std::function<void(LocalRankMap)> planned;
        /// Some of them cannot.
        std::function<void(const Verdict&)> failed;
    };

    /// `terminals` is null unless the ranks are to have one each.
    RankStarter(EventLoop& loop, KeeperLink& keeper, OutputSink& sink, const AgentSpec& spec, const Survey& survey,
                const AgentContext& context, RankOutput& output, RankTerminals* terminals, Handlers handlers);

    void start(const Round& round, const Environment& network_variables);
    /// Hands over more ranks, for as long as the keeper takes them.
    void proceed();
    /// The ranks that the keeper does not have yet never start.
    void cancel();

    void take_input(const Input& input);
    void close_input() { input_.reset(); }
    void end_template() { preloader_.reset(); }

private:
    enum class State { idle, checking_node, making_logs, spawning, forking };

    void make_logs(const Round& round, const Environment& network_variables);
    void plan(const Round& round, const Environment& network_variables);
    void fork_from(Preloader& preloader);
    /// Tells the keeper that it has all the ranks that it will get.
    void finish();
    void fail(const Failure& failure);
    void fail(const Verdict& verdict);
    [[nodiscard]] SpawnRank spawn_order(RankPlan plan) const;
    [[nodiscard]] PreparedRank prepare(RankPlan plan);
    [[nodiscard]] bool writes_to_pty(int rank, Channel channel) const;
    /// Returns the master of its pty, if it has one.
    UniqueFd connect_input(PreparedRank& rank);
    void spawn(PreparedRank rank);

    EventLoop& loop_;
    KeeperLink& keeper_;
    OutputSink& sink_;
    const AgentSpec& spec_;
    const Survey& survey_;
    const AgentContext& context_;
    RankOutput& output_;
    RankTerminals* terminals_;
    Handlers handlers_;

    State state_ = State::idle;
    TimePoint survey_holds_until_;
    BlockingCall checking_;
    Timer check_deadline_;
    std::deque<RankPlan> unstarted_;
    std::optional<Preloader> preloader_;
    std::optional<RankInput> input_;
    std::optional<TerminalShape> terminal_;
};

}  // namespace dlaunch
