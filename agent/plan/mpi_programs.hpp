#pragma once

// An MPI program finds its peers through mpirun's variables, which describe one process per task.

#include <filesystem>
#include <string>

#include "common/os/environment.hpp"

namespace dlaunch {

/// Whether the environment lets one process call MPI_Init as a task of mpirun or srun.
[[nodiscard]] bool has_mpi_identity(const Environment& environment);

/// For an agent with several ranks, which would otherwise all claim to be the same task.
void forget_mpi_identity(Environment& environment);

/// Whether an ELF file names an MPI library among those that it needs.
[[nodiscard]] bool links_mpi(const std::filesystem::path& path);

}  // namespace dlaunch
