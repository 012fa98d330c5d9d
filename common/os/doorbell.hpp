#pragma once

#include <memory>

#include "common/os/descriptor.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

/// Lets another thread have a callback run on the loop.
class Doorbell {
public:
    Doorbell(EventLoop& loop, Callback rung);

    /// The result may be called from any thread, also after the doorbell is gone.
    [[nodiscard]] Callback button() const;

private:
    void listen();

    std::shared_ptr<UniqueFd> event_;
    Watch watch_;
    Callback rung_;
};

}  // namespace dlaunch
