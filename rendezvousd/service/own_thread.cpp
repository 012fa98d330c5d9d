#include "rendezvousd/service/own_thread.hpp"

#include "common/failure.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {

std::thread start_thread(std::string_view purpose, Callback work) {
    try {
        const AllSignalsBlocked for_the_thread;
        return std::thread{std::move(work)};
    } catch (const std::system_error& error) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("cannot start a thread for {} on {}: {}; raise `ulimit -u`, or the unit's TasksMax",
                                  purpose, this_host(), error.what())};
    }
}

}  // namespace dlaunch
