#include "rendezvousd/service/systemd.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "common/failure.hpp"

namespace dlaunch {

UniqueFd activated_socket() {
    const int count = ::sd_listen_fds(1);
    if (count <= 0) return {};
    if (count > 1 || ::sd_is_socket_inet(SD_LISTEN_FDS_START, AF_UNSPEC, SOCK_STREAM, 1, 0) <= 0)
        reject_input(
            "systemd must pass one listening TCP socket; give the socket unit a single ListenStream= and Accept=no");
    // Accepted sockets inherit this, as they do from a port that the daemon opens itself.
    const int on = 1;
    ::setsockopt(SD_LISTEN_FDS_START, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    set_nonblocking(SD_LISTEN_FDS_START);
    return UniqueFd{SD_LISTEN_FDS_START};
}

Supervisor::Supervisor(EventLoop& loop) : watchdog_{loop} {
    std::uint64_t microseconds = 0;
    if (::sd_watchdog_enabled(0, &microseconds) > 0)
        feed_watchdog(std::max<Duration>(Duration{microseconds / 3000}, 1ms));
}

void Supervisor::feed_watchdog(Duration interval) {
    watchdog_.after(interval, [this, interval] {
        ::sd_notify(0, "WATCHDOG=1");
        feed_watchdog(interval);
    });
}

void Supervisor::ready(const std::string& status) {
    ::sd_notify(0, fmt::format("READY=1\nSTATUS={}", printable(status, 1000)).c_str());
}
void Supervisor::status(const std::string& status) {
    ::sd_notify(0, fmt::format("STATUS={}", printable(status, 1000)).c_str());
}
void Supervisor::reloading() {
    ::sd_notify(0, fmt::format("RELOADING=1\nMONOTONIC_USEC={}", Clock::now().time_since_epoch() / 1us).c_str());
}
void Supervisor::stopping() { ::sd_notify(0, "STOPPING=1"); }

}  // namespace dlaunch
