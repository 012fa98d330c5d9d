#include "rendezvousd/failover/log_follower.hpp"

namespace dlaunch {

LogFollower::LogFollower(EventLoop& loop, EtcdSettings settings)
    : settings_{std::move(settings)}, call_{loop}, next_{loop} {
    next_.soon([this] { follow(); });
}

void LogFollower::follow() {
    call_.start(
        [settings = settings_, state = state_, copy = copy_]() mutable {
            std::optional<EtcdState>& own = *state;
            bool is_behind = false;
            try {
                is_behind = (own ? *own : own.emplace(settings, 0)).extend(copy);
            } catch (const std::runtime_error&) {
                // The election reports an outage, and a take-over reports damage.
                if (own) own->be_more_patient();
            }
            return std::pair{std::move(copy), is_behind};
        },
        [this](std::pair<LogCopy, bool> outcome) {
            copy_ = std::move(outcome.first);
            next_.after(outcome.second ? 0s : 1s, [this] { follow(); });
        });
}

}  // namespace dlaunch
