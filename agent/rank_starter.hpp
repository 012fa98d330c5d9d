#pragma once

#include <deque>

#include "agent/agent_context.hpp"
#include "agent/diagnosis/local_rank.hpp"
#include "agent/io/rank_input.hpp"
#include "agent/io/rank_output.hpp"
#include "agent/io/rank_terminals.hpp"
#include "agent/mpi/mpi_service.hpp"
#include "agent/node/quiet_port.hpp"
#include "agent/process/preloader.hpp"
#include "common/failure.hpp"

namespace dlaunch {

/// What the ranks of one attempt start with.
struct AttemptStart {
    Round round;
    Environment network_variables;
    /// Where the other nodes reach this one.
    Address own_address;
    MpiOffer mpi;
};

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

    /// `fences`, and `mpi` unless that is null, must last until the next start.
    void start(AttemptStart attempt, FenceClient& fences, MpiService* mpi);
    /// Hands over more ranks, for as long as the keeper takes them.
    void proceed();
    /// The ranks that the keeper does not have yet never start.
    void cancel();

    void take_input(const Input& input);
    void close_input() { input_.reset(); }
    void end_template() { preloader_.reset(); }

private:
    enum class State { idle, checking_node, making_logs, exchanging_ports, spawning, forking };

    void make_logs();
    /// Tells all nodes the ports of the ranks that --framework has listen.
    void exchange_ports();
    void plan(const std::vector<std::string>& listeners);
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
    AttemptStart attempt_;
    FenceClient* fences_ = nullptr;
    MpiService* mpi_ = nullptr;
    std::vector<QuietPort> ports_;
    TimePoint survey_holds_until_;
    BlockingCall checking_;
    Timer check_deadline_;
    std::deque<RankPlan> unstarted_;
    std::optional<Preloader> preloader_;
    std::optional<RankInput> input_;
    std::optional<TerminalShape> terminal_;
};

}  // namespace dlaunch
