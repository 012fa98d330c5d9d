#pragma once

#include <array>

#include "agent/io/output_sink.hpp"
#include "agent/plan/rank_plan.hpp"
#include "agent/process/keeper_link.hpp"
#include "common/net/stream.hpp"

namespace dlaunch {

/// A rank that is ready to start.
struct PreparedRank {
    RankPlan plan;
    std::array<UniqueFd, 3> streams;
    /// Its end of the socket for PMI-1, if it has one.
    UniqueFd pmi_socket;
};

/// The agent's side of --preload. The template, python/dlaunch/preload.py, is a child of the keeper that has imported
/// the modules. Whenever it cannot be used, that is said once and ranks start in the ordinary way from then on.
class Preloader {
public:
    /// Gets the ranks back if they are still to be started, and none if the keeper has them.
    using Done = std::function<void(std::vector<PreparedRank>)>;

    /// `start` is the order for a rank, whose program and environment are replaced by the template's.
    Preloader(EventLoop& loop, KeeperLink& keeper, OutputSink& sink, const AgentSpec& spec, const Survey& survey,
              SpawnRank start);

    /// Waits for the imports if need be.
    void fork(std::vector<PreparedRank> ranks, Done done);
    /// Ranks that are waiting never start, and `done` is not called.
    void cancel();

private:
    enum class State { importing, ready, given_up };

    void start_template(const Survey& survey, const std::filesystem::path& script, SpawnRank order);
    std::size_t receive(std::string_view bytes);
    void hear(const std::vector<std::string>& words, std::string_view line);
    void proceed();
    void send_orders();
    void adopt(const std::vector<std::string>& pids);
    /// Says what the imports have read that is not the same for one of the ranks, if anything.
    [[nodiscard]] std::string find_misreading() const;
    void give_up(const std::string& why);

    EventLoop& loop_;
    KeeperLink& keeper_;
    OutputSink& sink_;
    const AgentSpec& spec_;
    State state_ = State::importing;
    Environment environment_;
    std::vector<std::string> words_;
    /// The module that first read each variable, or sys.argv.
    Environment readers_;
    BlockingCall writing_script_;
    std::optional<Stream> link_;
    /// A copy of the link's socket, since a descriptor can have only one watch.
    UniqueFd order_socket_;
    std::optional<DescriptorSender> orders_;
    std::string last_line_;

    std::vector<PreparedRank> waiting_;
    Done done_;
    /// A forked rank runs once a byte comes through its gate, and exits if that closes.
    std::vector<UniqueFd> gates_;
    int cancelled_orders_ = 0;
    Timer deadline_;
};

[[nodiscard]] std::string_view preload_script();
[[nodiscard]] std::string_view preload_auto_script();

}  // namespace dlaunch
