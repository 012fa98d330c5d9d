#include "rendezvousd/job/job_size.hpp"

#include <algorithm>

namespace dlaunch {

int JobSize::usable(int available) const {
    const int count = std::min(available, most) / multiple * multiple;
    return count >= least ? count : 0;
}

std::vector<int> next_lineup(const std::vector<std::optional<int>>& places, const std::vector<int>& spares,
                             const JobSize& size) {
    std::vector<int> lineup;
    auto spare = spares.begin();
    for (const std::optional<int>& place : places) {
        if (place) {
            lineup.push_back(*place);
        } else if (spare != spares.end()) {
            lineup.push_back(*spare++);
        }
    }
    lineup.insert(lineup.end(), spare, spares.end());
    lineup.resize(static_cast<std::size_t>(size.usable(static_cast<int>(lineup.size()))));
    return lineup;
}

}  // namespace dlaunch
