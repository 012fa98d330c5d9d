#pragma once

#include "agent/diagnosis/error_excerpt.hpp"
#include "agent/diagnosis/error_file_reader.hpp"
#include "agent/diagnosis/gpu_fault_check.hpp"
#include "agent/diagnosis/memory_kills.hpp"
#include "agent/lifecycle.hpp"
#include "agent/process/deadline_clock.hpp"
#include "agent/rank_starter.hpp"

namespace dlaunch {

/// This node's ranks, as the agent sees them: it has them started and stopped, and tells the Lifecycle how each one
/// ended.
class LocalRanks {
public:
    struct Handlers {
        /// The Lifecycle has been told something.
        Callback act;
        /// The attempt has its log folder, if it is to have one.
        Callback logs_ready;
        Callback all_started;
        /// For fences. A message is dropped while there is no link.
        FenceClient::Send to_daemon;
    };

    LocalRanks(EventLoop& loop, Keeper& keeper, OutputSink& sink, const AgentSpec& spec, const Survey& survey,
               const AgentContext& context, Lifecycle& lifecycle, DeadlineClock& clock, Handlers handlers);

    void start(AttemptStart attempt);
    void stop(const action::StopRanks& order);
    void take_input(const Input& input) { starter_.take_input(input); }
    /// False if the rank has no terminal on this node.
    bool attach(const AttachRequest& request);
    /// Ends the keeper, and calls back once the logs are whole.
    void dismiss(Callback done);

    /// Of the latest attempt.
    [[nodiscard]] const LocalRankMap& ranks() const { return ranks_; }
    /// Whether the program of some rank could not be run.
    [[nodiscard]] bool start_failed() const { return start_failed_; }
    [[nodiscard]] bool has_begun_mpi() const { return mpi_ && mpi_->has_begun(); }
    [[nodiscard]] RankOutput& output() { return output_; }
    /// Null before the first attempt.
    [[nodiscard]] FenceClient* fences() { return fences_.get(); }
    [[nodiscard]] KeeperLink& keeper() { return keeper_; }

private:
    using Tracebacks = ErrorFileReader::Tracebacks;

    /// The failure that a rank seemed to be dying of when the stop came.
    struct Dying {
        RankFailed failure;
        TimePoint noticed;
    };

    void remove_scratch_files();
    /// Throws a Failure.
    void serve_mpi(const AttemptStart& attempt);
    void report_mpi_failure(int rank, int exit_code, std::string how);
    /// `suspects` may be dying of errors of their own.
    void send_stop(const action::StopRanks& order, const std::vector<int>& suspects, const Tracebacks& tracebacks);
    void hear_keeper(const KeeperMessage& message);
    void handle_report(const KeeperMessage& message, const Tracebacks& tracebacks);
    void rank_exited(const RankExited& exit, const Tracebacks& tracebacks);
    /// What the rank has left so far. Sets `doubtful` if only its output speaks of an exception.
    [[nodiscard]] RankFailed examine(int number, Ending ending, const Tracebacks& tracebacks);
    /// Only a job that could replace this node waits for that.
    void check_gpus();
    void warn(const std::string& line);
    void cleared(const std::vector<int>& unkillable);
    /// Lets the PMIx server, if there is one, clean up.
    void end_mpi_then(const Callback& next);
    void end_when_checked();
    void lose_keeper(const std::string& how);
    void end();

    EventLoop& loop_;
    OutputSink& sink_;
    const AgentSpec& spec_;
    const Survey& survey_;
    Lifecycle& lifecycle_;
    DeadlineClock& clock_;
    Handlers handlers_;

    KeeperLink keeper_;
    /// Its link has closed. It counts as lost once its earlier reports have been handled.
    bool keeper_closed_ = false;
    bool keeper_lost_ = false;
    Timer keeper_deadline_;
    RankOutput output_;
    LocalRankMap ranks_;
    /// Only in a detached job.
    std::unique_ptr<RankTerminals> terminals_;
    std::unique_ptr<FenceClient> fences_;
    /// Null unless dlaunch serves MPI in this attempt.
    std::unique_ptr<MpiService> mpi_;
    /// For the shared memory that a lost keeper can no longer remove.
    std::string pmi1_store_;
    RankStarter starter_;
    Timer act_soon_;
    /// The keeper's reports pass through it, and so keep their order.
    ErrorFileReader error_files_;
    BlockingCall removing_files_;

    std::map<int, Dying> dying_;
    std::size_t started_ = 0;
    bool start_failed_ = false;
    bool script_killed_ = false;
    /// The ranks that do not count as stopped by dlaunch.
    std::set<int> ended_unaided_;
    bool stopping_ = false;
    std::optional<MemoryKills> memory_kills_;
    /// Only while the ranks run and end.
    std::unique_ptr<GpuFaultCheck> gpu_check_;
};

}  // namespace dlaunch
