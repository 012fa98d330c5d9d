#include "common/library/nccl_bootstrap.hpp"

#include <unistd.h>

#include <algorithm>
#include <set>
#include <thread>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/environment.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

std::vector<int> ranks_without_mark(StoreClient& store, const std::string& prefix, int world_size) {
    const std::vector<std::string> keys = store.list(prefix);
    const std::set<std::string> marks{keys.begin(), keys.end()};
    std::vector<int> ranks;
    for (int rank = 0; rank < world_size; ++rank) {
        if (!marks.contains(fmt::format("{}{}", prefix, rank))) ranks.push_back(rank);
    }
    return ranks;
}

std::string explain_timeout(StoreClient& store, const std::string& space, int world_size) {
    const std::vector<int> absent = ranks_without_mark(store, space + "began/", world_size);
    if (!absent.empty()) return fmt::format("{} never came; see what they are doing", name_ranks(absent));
    return fmt::format("every rank came, but {} did not finish; try NCCL_DEBUG=INFO, and `dlaunchctl doctor`",
                       name_ranks(ranks_without_mark(store, space + "ready/", world_size)));
}

/// Call it after NCCL's first call, which copies its configuration files into the environment.
void warn_if_nccl_blocks() {
    if (lookup(current_environment(), "NCCL_COMM_BLOCKING") != "1") return;
    write_all(STDERR_FILENO,
              fmt::format("dlaunch: warning: with NCCL_COMM_BLOCKING=1 on {}, a start of NCCL that hangs cannot time "
                          "out; unset it, also in ~/.nccl.conf and /etc/nccl.conf, or set it to 0\n",
                          this_host()));
}

/// Returns false at the deadline.
bool initialise(NcclCalls& nccl, StoreClient& store, const Rank& self, const std::string& space,
                const std::vector<std::string>& ids, TimePoint deadline) {
    nccl.begin_init(self.world_size, self.rank, ids);
    store.set(fmt::format("{}began/{}", space, self.rank), "");
    // NCCL offers nothing to wait on.
    while (!nccl.is_ready()) {
        if (Clock::now() >= deadline) return false;
        std::this_thread::sleep_for(1ms);
    }
    store.set(fmt::format("{}ready/{}", space, self.rank), "");
    return true;
}

}  // namespace

std::vector<int> root_ranks(int world_size, int ranks_per_root) {
    const int roots = (world_size - 1) / std::max(ranks_per_root, 1) + 1;
    std::vector<int> ranks;
    ranks.reserve(static_cast<std::size_t>(roots));
    for (int root = 0; root < roots; ++root)
        ranks.push_back(root * (world_size / roots) + std::min(root, world_size % roots));
    return ranks;
}

void bootstrap_nccl(NcclCalls& nccl, StoreClient& store, const Rank& self, Duration timeout, int ranks_per_root) {
    const TimePoint deadline = Clock::now() + std::min(timeout, longest_duration);
    try {
        if (!self.device)
            throw Error{"it was given no GPU; run it where the job has GPUs, and not with --gpu-bind none"};
        nccl.select_device(*self.device);

        // An id serves one communicator only, so each call has keys of its own.
        const std::string space =
            fmt::format("dlaunch/nccl/{}/", store.add(fmt::format("dlaunch/nccl/calls/{}", self.rank), 1));
        std::vector<std::string> id_keys;
        for (const int root : root_ranks(self.world_size, ranks_per_root)) {
            id_keys.push_back(fmt::format("{}id/{}", space, root));
            if (root == self.rank) store.set(id_keys.back(), nccl.make_id());
        }
        if (self.rank == 0) warn_if_nccl_blocks();
        // NCCL's root would wait for ever, and could not say for whom.
        store.barrier(space + "ranks", self.world_size, self.rank, time_until(deadline, Clock::now()));
        const auto ids = store.multi_get(id_keys);
        if (!ids) throw Error{"the ranks disagree on how many roots there are; give all the same options"};

        if (!initialise(nccl, store, self, space, *ids, deadline)) {
            throw Error{fmt::format("timed out after {}: {}", describe(timeout),
                                    explain_timeout(store, space, self.world_size))};
        }
    } catch (const Error& error) {
        nccl.abort();
        throw Error{fmt::format("rank {} on {} cannot start NCCL: {}", self.rank, this_host(), error.what())};
    }
}

}  // namespace dlaunch
