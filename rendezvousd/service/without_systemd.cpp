// In place of systemd.cpp where there is no libsystemd, as in most builds by users without root.

#include "common/failure.hpp"
#include "common/os/environment.hpp"
#include "rendezvousd/service/systemd.hpp"

namespace dlaunch {

UniqueFd activated_socket() {
    if (lookup(current_environment(), "LISTEN_FDS"))
        reject_input(
            "this rendezvousd was built without libsystemd, and cannot take systemd's socket; install that and build "
            "again");
    return {};
}

Supervisor::Supervisor(EventLoop& loop) : watchdog_{loop} {}

void Supervisor::ready(const std::string& /*status*/) {}
void Supervisor::status(const std::string& /*status*/) {}
void Supervisor::reloading() {}
void Supervisor::stopping() {}

}  // namespace dlaunch
