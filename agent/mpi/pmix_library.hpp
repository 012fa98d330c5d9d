#pragma once

#include <string_view>

#include "common/os/shared_library.hpp"

namespace dlaunch {

inline constexpr std::string_view pmix_advice =
    "install OpenPMIx (Debian: libpmix2; RHEL: pmix; conda-forge: libpmix), and put its lib folder in LD_LIBRARY_PATH "
    "if "
    "it is not the system's; or start one dlaunch per rank with the program's own mpirun";

/// Loads the libpmix that the ranks of this process's parent have loaded, or else any. It blocks, and throws a Failure.
[[nodiscard]] SharedLibrary load_pmix_library();

}  // namespace dlaunch
