#include "rendezvousd/job/job_size.hpp"

#include <algorithm>

namespace dlaunch {

int JobSize::usable(int available) const {
    const int count = std::min(available, most) / multiple * multiple;
    return count >= least ? count : 0;
}

std::vector<int> choose_round_members(const std::vector<std::optional<int>>& places, const std::vector<int>& spares,
                                      const JobSize& size) {
    std::vector<int> round_members;
    auto spare = spares.begin();
    for (const std::optional<int>& place : places) {
        if (place) {
            round_members.push_back(*place);
        } else if (spare != spares.end()) {
            round_members.push_back(*spare++);
        }
    }
    round_members.insert(round_members.end(), spare, spares.end());
    round_members.resize(static_cast<std::size_t>(size.usable(static_cast<int>(round_members.size()))));
    return round_members;
}

}  // namespace dlaunch
