#include "rendezvousd/service/stop_signal.hpp"

#include <unistd.h>

#include <system_error>
#include <thread>

#include "common/os/signals.hpp"

namespace dlaunch {

StopSignal::StopSignal(EventLoop& loop, Callback stop) : stop_{loop, std::move(stop)} {
    constexpr Duration orderly_stop_timeout = 3s;
    sigset_t signals;
    ::sigemptyset(&signals);
    for (const int signal : {SIGTERM, SIGINT}) ::sigaddset(&signals, signal);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    for (const int signal : {SIGTERM, SIGINT}) default_signal(signal);  // A shell's `&` leaves INT ignored.
    try {
        const AllSignalsBlocked for_the_thread;
        std::thread{[signals, orderly_stop_timeout, post = stop_.poster()] {
            int received = 0;
            ::sigwait(&signals, &received);
            post();
            std::this_thread::sleep_for(orderly_stop_timeout);
            ::_exit(0);
        }}.detach();
    } catch (const std::system_error&) {
        ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    }
}

}  // namespace dlaunch
