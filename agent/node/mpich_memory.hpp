#pragma once

#include <string_view>

namespace dlaunch {

/// Removes the shared memory of the world whose PMI-1 store has this name. MPICH 5 does so only in MPI_Finalize.
void remove_mpich_memory(std::string_view store_name);

}  // namespace dlaunch
