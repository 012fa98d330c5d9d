#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "common/os/descriptor.hpp"
#include "common/time.hpp"

namespace dlaunch {

/// Runs a function in a fork of this process: for others' libraries, which may hang, crash or start threads.
/// Make one only while no other thread can hold a lock that the function needs, and keep the thread that made it
/// alive. It is killed, at the latest, when this object goes.
class HelperProcess {
public:
    /// The helper keeps no descriptor but the standard streams and `kept`, and heeds no signal that it can block.
    /// With a `before_exit` it stays after answering, and calls that as this object goes.
    explicit HelperProcess(const std::function<std::string()>& work, int kept = -1,
                           const std::function<void()>& before_exit = {});
    ~HelperProcess();
    HelperProcess(const HelperProcess&) = delete;
    HelperProcess& operator=(const HelperProcess&) = delete;

    /// What the function returned, which is empty after a crash; or nothing if the deadline came first.
    [[nodiscard]] std::optional<std::string> await(TimePoint deadline);

private:
    pid_t pid_ = 0;
    UniqueFd answer_;
    UniqueFd control_;  ///< We shut it to ask it to exit, and it closes as the helper dies.
    bool answered_ = false;
};

}  // namespace dlaunch
