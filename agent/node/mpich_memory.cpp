#include "agent/node/mpich_memory.hpp"

#include <filesystem>

#include "common/text.hpp"

namespace dlaunch {

void remove_mpich_memory(std::string_view store_name) {
    // As in mpich_shm_448b1363_0. MPICH's hash is FNV-1a too, and the last number is its own for the node.
    const std::string world = fmt::format("_{:x}_", stable_hash(store_name));
    std::error_code error;
    for (std::filesystem::directory_iterator entry{"/dev/shm", error}, end; entry != end; entry.increment(error)) {
        const std::string name = entry->path().filename();
        if (name.starts_with("mpich_") && contains(name, world)) std::filesystem::remove(entry->path(), error);
    }
}

}  // namespace dlaunch
