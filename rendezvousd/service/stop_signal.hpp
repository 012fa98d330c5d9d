#pragma once

#include "common/os/thread_callback.hpp"

namespace dlaunch {

/// Obeys TERM and INT whatever the process waits for: a hung disk, a file that never opens or a stalled reader.
///
/// A thread of its own takes the signal, calls back on the loop, and exits 0 if the process has not ended three seconds
/// later. If no thread can be had, the signal kills the process. Neither loses anything that has been acknowledged.
/// Every other thread must block both signals.
class StopSignal {
public:
    StopSignal(EventLoop& loop, Callback stop);

private:
    ThreadCallback stop_;
};

}  // namespace dlaunch
