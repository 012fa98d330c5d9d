#pragma once

#include <map>
#include <optional>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

/// Keeps ranks from getting a scheduler's signal twice.
///
/// Depending on their settings, Slurm, LSF and systemd signal either the task alone or all its descendants.
/// The keeper is a descendant, so if it gets the signal itself then so did the ranks.
class SignalRelay {
public:
    struct Delivery {
        int signal = 0;
        /// Only a stop has one.
        std::optional<Duration> grace;
        /// False if the ranks have had the signal from the scheduler.
        bool needed = true;
    };

    /// The keeper got this signal from the scheduler.
    void witnessed(int signal, TimePoint now) { witnessed_[signal] = now; }

    /// A signal that began with the scheduler waits a moment, in case it is still making its round.
    void request(Delivery delivery, bool from_scheduler, TimePoint now);

    [[nodiscard]] std::vector<Delivery> take_due(TimePoint now);
    [[nodiscard]] TimePoint next_deadline() const;

private:
    struct Pending {
        Delivery delivery;
        TimePoint due;
    };

    std::map<int, TimePoint> witnessed_;
    std::vector<Pending> pending_;
};

}  // namespace dlaunch
