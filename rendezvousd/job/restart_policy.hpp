#pragma once

#include <string>

#include "rendezvousd/diagnosis/back_off.hpp"
#include "rendezvousd/job/attempt.hpp"

namespace dlaunch {

/// Decides whether an attempt that has ended is followed by another, and counts those against --max-restarts.
/// An attempt that ended because the members changed costs no restart.
class RestartPolicy {
public:
    struct Restart {
        Duration pause{};
        /// What to tell the user; it may be empty.
        std::string note;
    };

    explicit RestartPolicy(int restarts = 0) : restarts_{restarts} {}

    [[nodiscard]] bool allows_another(const Attempt& ended, const JobSettings& settings) const;
    /// Counts the restart that `allows_another` has allowed.
    [[nodiscard]] Restart restart(const Attempt& ended, const JobSettings& settings, int world_size, TimePoint now);

    [[nodiscard]] int restarts() const { return restarts_; }
    [[nodiscard]] bool has_restarts_left(const JobSettings& settings) const {
        return restarts_ < settings.max_restarts;
    }

private:
    int restarts_;
    BackOff back_off_;
};

}  // namespace dlaunch
