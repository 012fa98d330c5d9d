#pragma once

#include "common/os/blocking_call.hpp"
#include "common/warn.hpp"
#include "rendezvousd/failover/etcd_settings.hpp"

namespace dlaunch {

/// Drops etcd's old history, which would otherwise grow until etcd is full.
///
/// It notes etcd's revision every few minutes, or sooner when much has been written, and each time drops what is older
/// than its note before.
class Compactor {
public:
    Compactor(EventLoop& loop, EtcdSettings settings, Warn warn);

    void count_written(std::size_t bytes);

private:
    void compact();

    EtcdSettings settings_;
    Warn warn_;
    std::int64_t noted_revision_ = 0;
    std::size_t written_bytes_ = 0;
    BlockingCall call_;
    Timer next_;
};

}  // namespace dlaunch
