#include "agent/node/descriptor_needs.hpp"

#include <algorithm>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

void require_descriptors(const DescriptorNeeds& needs) {
    const std::int64_t per_rank = needs.ranks_have_terminals ? 5 : 3;
    std::int64_t total = 28;
    std::vector<std::string> uses;
    const auto count = [&](std::int64_t descriptors, const std::string& purpose) {
        total += descriptors;
        if (descriptors > 0) uses.push_back(fmt::format("{} for {}", descriptors, purpose));
    };
    count(needs.store_clients, "the store's clients");
    count(needs.for_agents, "the job's agents");
    count(per_rank * needs.own_ranks, fmt::format("its {}", count_of(needs.own_ranks, "rank")));
    if (std::cmp_less_equal(total, descriptor_limit())) return;
    throw Failure{exit_code::cannot_run,
                  fmt::format("{} needs {} open files ({}), but the hard limit is {}; raise `ulimit -Hn` there",
                              this_host(), total, join(uses, ", "), descriptor_limit())};
}

void raise_ranks_descriptor_limit() {
    // Containers can have a hard limit of a billion, and some programs close every possible descriptor in a loop.
    constexpr std::uint64_t most = 1U << 20U;
    const std::uint64_t inherited = raise_descriptor_limit();
    restore_descriptor_limit(std::max(inherited, std::min(descriptor_limit(), most)));
}

}  // namespace dlaunch
