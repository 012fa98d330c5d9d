#pragma once

#include "common/os/blocking_call.hpp"
#include "rendezvousd/failover/etcd_state.hpp"

namespace dlaunch {

/// Keeps a standby's copy of the log up to date, so that a take-over has little left to fetch from etcd.
class LogFollower {
public:
    LogFollower(EventLoop& loop, EtcdSettings settings);

    [[nodiscard]] const LogCopy& copy() const { return copy_; }

private:
    void follow();

    EtcdSettings settings_;
    /// Made and used off the loop.
    std::shared_ptr<std::optional<EtcdState>> state_ = std::make_shared<std::optional<EtcdState>>();
    LogCopy copy_;
    BlockingCall call_;
    Timer next_;
};

}  // namespace dlaunch
