#include "agent/launched_environment.hpp"

#include <unistd.h>

#include <future>
#include <memory>

#include "common/os/thread.hpp"

namespace dlaunch {
namespace {

/// PBS sets OMP_NUM_THREADS, like NCPUS, for the script and anew for each task. If the script has unset it, so does
/// the task. If the script has left it alone, the task keeps its own, since chunks may differ in size.
void follow_pbs_script_on_threads(Environment& script, const Environment& script_fallback, Environment& task) {
    constexpr const char* name = "OMP_NUM_THREADS";
    if (!task.contains("PBS_TASKNUM") || !task.contains(name)) return;
    const auto threads = lookup(script, name);
    if (!threads) task.erase(name);
    // One thread is what users commonly choose, whatever their first chunk has.
    if (threads && threads != "1" && threads == lookup(script_fallback, "NCPUS")) script.erase(name);
}

Launch adapted(Launch launch, const Relocator& relocator) {
    relocator.adapt(launch.spec);
    const std::string home = lookup(from_assignments(launch.fallback_environment), "HOME").value_or("");
    launch.environment =
        to_assignments(relocator.adapt(from_assignments(launch.environment), home, current_environment()));
    return launch;
}

}  // namespace

Launch relocate_launch(const Launch& launch, const Relocation& relocation) {
    const auto exists = [](const std::string& path) { return ::access(path.c_str(), F_OK) == 0; };
    const auto promise = std::make_shared<std::promise<Launch>>();
    std::future<Launch> result = promise->get_future();
    run_within(10s, [=] { promise->set_value(adapted(launch, {relocation, exists})); });
    if (result.wait_for(0s) == std::future_status::ready) return result.get();
    // Some path lies on a mount that hangs. If the job needs it, the survey will say so.
    return adapted(launch, {relocation, [](const std::string&) { return true; }});
}

Environment launched_environment(const Launch& launch) {
    Environment environment = from_assignments(launch.environment);
    Environment fallback = from_assignments(launch.fallback_environment);
    Environment own = current_environment();
    follow_pbs_script_on_threads(environment, fallback, own);
    environment.merge(own);
    // A scheduler may have made the launcher's on that host only.
    if (::access(lookup(fallback, "TMPDIR").value_or("").c_str(), W_OK) != 0) fallback.erase("TMPDIR");
    environment.merge(fallback);
    return environment;
}

}  // namespace dlaunch
