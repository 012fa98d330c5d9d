#pragma once

// How to tell an MPI program, and the variables through which a launcher tells one who it is.

#include <filesystem>
#include <string>

#include "common/os/environment.hpp"

namespace dlaunch {

/// Whether the environment lets one process call MPI_Init as a task of mpirun or srun.
[[nodiscard]] bool has_mpi_identity(const Environment& environment);

/// For an agent with several ranks, which would otherwise all claim to be the same task.
void forget_mpi_identity(Environment& environment);

/// Notes in a rank's variables that those for MPI_Init are dlaunch's.
void mark_as_served(Environment& environment);
/// For a dlaunch within such a rank, whose own ranks are not that one.
void forget_outer_dlaunchs_mpi(Environment& environment);

/// Gives a rank's RANK, LOCAL_RANK and their sizes the names that mpirun and mpiexec have for them.
void add_mpirun_numbers(Environment& environment);

/// Whether an ELF file names an MPI library among those that it needs.
[[nodiscard]] bool links_mpi(const std::filesystem::path& path);

}  // namespace dlaunch
