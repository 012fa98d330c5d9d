#include "agent/mpi/pmix_library.hpp"

#include <unistd.h>

#include <deque>

#include "agent/mpi/pmix_abi.hpp"
#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"

namespace dlaunch {
namespace {

/// A client and a server of one version agree best, and an MPI from a module, conda or a wheel has its library where
/// the loader does not look. A rank has just called, so it has loaded it.
std::vector<std::string> find_ranks_library() {
    constexpr std::size_t longest_list = 16U << 20U;
    for (std::deque processes{std::to_string(::getppid())}; !processes.empty(); processes.pop_front()) {
        const std::filesystem::path folder = "/proc/" + processes.front();
        for (const std::string& thread : list_folder(folder / "task")) {
            for (std::string& child : words(read_file(folder / "task" / thread / "children").value_or("")))
                processes.push_back(std::move(child));
        }
        for (const std::string& line : split(read_file(folder / "maps", longest_list).value_or(""), '\n')) {
            const std::string_view name = std::string_view{line}.substr(line.rfind('/') + 1);
            // A wheel adds a hash to the name.
            if (name.starts_with("libpmix.so") || name.starts_with("libpmix-")) return {line.substr(line.find('/'))};
        }
    }
    return {};
}

}  // namespace

SharedLibrary load_pmix_library() {
    std::vector<std::string> names = find_ranks_library();
    extend(names, pmix::usual_library_names(current_environment()));
    for (const std::string& name : names) {
        if (SharedLibrary library{name, RTLD_GLOBAL | RTLD_NODELETE}) return library;
    }
    throw Failure{exit_code::cannot_run,
                  fmt::format("the program starts MPI through PMIx, as Open MPI does, but {} has no libpmix.so.2; {}",
                              this_host(), pmix_advice)};
}

}  // namespace dlaunch
