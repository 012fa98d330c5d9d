#include "rendezvousd/job/job_settings.hpp"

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

JobSize JobSettings::size() const {
    return {recovery.elastic() ? recovery.least_members : members, members, recovery.member_multiple};
}

bool JobSettings::recovery_fits() const {
    const auto between = [](int number, int least, int most) { return number >= least && number <= most; };
    return between(recovery.least_members, 0, members) && between(recovery.spares, 0, most_members - 1) &&
           between(recovery.member_multiple, 1, members) && !(of_tasks && recovery.expects_losses());
}

bool JobSettings::valid() const {
    return members >= 1 && members <= most_members && max_restarts >= 0 && recovery_fits();
}

JobSettings settings_of(const Join& join) {
    return {.members = join.members,
            .of_tasks = join.task.has_value(),
            .max_restarts = join.max_restarts,
            .hosted_store = join.hosted_store,
            .heartbeat_timeout = join.heartbeat_timeout,
            .join_timeout = join.join_timeout,
            .stall_warning = join.stall_warning,
            .hang_timeout = join.hang_timeout,
            .recovery = join.recovery,
            .program = join.program,
            .store_key_id = join.store_key_id};
}

}  // namespace dlaunch
