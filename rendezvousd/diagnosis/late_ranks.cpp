#include "rendezvousd/diagnosis/late_ranks.hpp"

#include "common/text.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {

void LateRanks::add_to(Verdict& verdict) const {
    verdict.reason += "; a wait for a peer timed out, and " + summary;
    verdict.details.stacks = stacks;
    verdict.details.whole_stacks = whole_stacks;
}

std::optional<LateRanks> find_late_ranks(RankStatus status) {
    std::vector<RankState>& ranks = status.ranks;
    std::erase_if(ranks, [](const RankState& rank) { return rank.life == RankState::Life::exited; });
    if (ranks.empty()) return std::nullopt;

    // The short form shares a screen with the traceback of the rank that timed out.
    constexpr std::size_t most_groups = 2;
    constexpr std::size_t most_frames = 4;
    return LateRanks{ranks.size() == 1 ? fmt::format("{} {}", identify(ranks.front()), whereabouts(ranks.front()))
                                       : fmt::format("{} were still running", name_ranks(numbers_of(ranks))),
                     describe_stacks(ranks, most_groups, most_frames), describe_whole_stacks(ranks)};
}

}  // namespace dlaunch
