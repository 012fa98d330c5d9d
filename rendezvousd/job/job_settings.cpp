#include "rendezvousd/job/job_settings.hpp"

namespace dlaunch {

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
            .program = join.program};
}

}  // namespace dlaunch
