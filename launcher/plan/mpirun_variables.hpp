#pragma once

// The variables that tell mpirun its hosts and how to log in, as Kubeflow's MPIJob sets them.

#include <optional>
#include <string>
#include <vector>

#include "launcher/options/options.hpp"

namespace dlaunch {

/// Whether this is the launcher's pod of an MPIJob, which starts no later than the pods of its workers.
[[nodiscard]] bool is_mpi_job_launcher(const Environment& environment);

/// Whether dlaunch is in mpirun's place, and so heeds its variables. A profile may set those for other programs.
[[nodiscard]] bool stands_in_for_mpirun(const Options& options, const Environment& environment);

/// The hostfile that mpirun would read without a flag. Throws a Failure if the variables name several.
[[nodiscard]] std::optional<Setting> find_default_hostfile(const Environment& environment);

/// The first variable that names such a file.
[[nodiscard]] std::optional<std::string> find_hostfile_variable(const Environment& environment);

/// The slots of a host for which that file gives none.
[[nodiscard]] std::optional<int> find_default_slots(const Environment& environment);

/// What mpirun would add to ssh's command line. Throws a Failure if it would log in with another program.
[[nodiscard]] std::vector<std::string> find_ssh_arguments(const Options& options, const Environment& environment);

}  // namespace dlaunch
