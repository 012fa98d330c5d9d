#pragma once

// Verdicts that the daemon, a cut-off agent and the launcher must all word alike.

#include "common/protocol/job_messages.hpp"

namespace dlaunch {

/// "failed with exit code 1", "was killed by SIGSEGV".
[[nodiscard]] std::string describe_end(int exit_code, int signal);
[[nodiscard]] std::string describe_end(const RankFailed& failure);
[[nodiscard]] Verdict rank_failure_verdict(const RankFailed& failure, std::string_view host, int node_rank);
/// To follow a reason where the report's further lines are not shown. Empty unless a rank left early.
[[nodiscard]] std::string early_exit_remark(const Verdict& verdict);
[[nodiscard]] Verdict loss_verdict(std::string_view node, std::string_view how);
[[nodiscard]] Verdict stop_verdict(const StopRequest& request);

/// How long ranks may take to end before their job says why they must.
inline constexpr Duration slow_stop = 2s;
[[nodiscard]] std::string slow_stop_note(std::string_view cause, std::string_view hosts);

[[nodiscard]] int signal_for_ranks(const StopRequest& request);

/// Cleans a verdict that came over a link: lines stay, other control bytes go, and the code is a failure's.
[[nodiscard]] Verdict sanitized_failure(const Verdict& verdict);
[[nodiscard]] std::string printable_lines(std::string_view text);

/// How the `how` of a RankFailed begins for an abort.
inline constexpr std::string_view called_mpi_abort = "called MPI_Abort";
/// Follows the name of a rank.
inline constexpr std::string_view left_before_mpi_init =
    "exited without calling MPI_Init, in which other ranks wait; if each rank is meant to be alone, add --mpi none";
/// The note on ranks for which MPI_Init has waited that long.
[[nodiscard]] std::string late_for_mpi_init(std::string_view ranks, Duration waited);

}  // namespace dlaunch
