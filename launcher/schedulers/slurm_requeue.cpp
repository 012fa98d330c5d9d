#include "launcher/schedulers/slurm_requeue.hpp"

#include <algorithm>
#include <csignal>
#include <set>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/child_process.hpp"
#include "common/os/exec.hpp"
#include "common/os/readiness.hpp"
#include "launcher/hosts/host.hpp"
#include "launcher/hosts/host_range.hpp"
#include "launcher/schedulers/job_control.hpp"

namespace dlaunch {
namespace {

constexpr Duration requeue_timeout = 60s;

std::set<std::string> nodes_in(const std::string& list) {
    if (list.empty()) return {};
    const std::vector<std::string> nodes = expand_hosts(list, "scontrol");
    return {nodes.begin(), nodes.end()};
}

/// Slurm takes a list of excluded nodes only for a job in the queue, and kills the script and all that it has started
/// some milliseconds after the requeue. So one scontrol, which ignores Slurm's TERM, sends both without a pause.
ChildProcess::Options requeue_command(const std::string& scontrol, const std::string& job,
                                      const std::string& excluded_nodes) {
    if (excluded_nodes.empty()) return {.words = {scontrol, "requeue", job}};
    return {.words = {"/bin/sh", "-c", R"(trap '' TERM; exec "$0")", scontrol},
            .input = fmt::format("requeue {0}\nupdate JobId={0} ExcNodeList={1}\n", job, excluded_nodes)};
}

}  // namespace

Exclusion choose_exclusion(const ScheduledJob& job, const std::vector<std::string>& evicted,
                           const std::string& partition_nodes) {
    const std::set<std::string> own = nodes_in(job.nodes);
    const std::set<std::string> required = nodes_in(job.required_nodes);
    std::set<std::string> usable = nodes_in(partition_nodes);
    for (const std::string& node : nodes_in(job.excluded_nodes)) usable.erase(node);

    Exclusion exclusion;
    std::vector<std::string> added;
    for (const std::string& host : std::set<std::string>{evicted.begin(), evicted.end()}) {
        const auto node = std::ranges::find_if(own, [&](const std::string& each) { return is_same_host(each, host); });
        std::string obstacle;
        if (node == own.end()) {
            obstacle = "Slurm knows it by another name";
        } else if (required.contains(*node)) {
            obstacle = "--nodelist asks for it";
        } else if (usable.size() <= own.size()) {
            obstacle = fmt::format("partition {} would have too few other nodes", printable(job.partition));
        } else {
            usable.erase(*node);
            added.push_back(*node);
            continue;
        }
        exclusion.notes.push_back(
            fmt::format("{} was evicted, but the job may get it again: {}", printable(host), obstacle));
    }
    if (added.empty()) return exclusion;
    exclusion.notes.push_back(fmt::format("its next run is to go without {}", list_some(added)));
    if (!job.excluded_nodes.empty()) added.insert(added.begin(), job.excluded_nodes);
    exclusion.node_list = join(added, ",");
    return exclusion;
}

std::string requeue_in_slurm(const ScheduledJob& job, const std::vector<std::string>& evicted,
                             const Environment& environment) {
    const Log log{"dlaunch"};
    Exclusion exclusion;
    try {
        if (!evicted.empty())
            exclusion = choose_exclusion(job, evicted, ask_slurm_for_nodes_of(job.partition, environment));
    } catch (const Failure& failure) {
        log.warn(fmt::format("the job may get its evicted nodes again: {}", failure.what()));
    }
    for (const std::string& note : exclusion.notes) log.say(note);

    std::string obstacle = requeue_in_slurm_within(requeue_timeout, exclusion.node_list, environment);
    if (obstacle.empty() || exclusion.node_list.empty() || ask_slurm_about_job(environment).running) return obstacle;
    log.warn("the job is back in the queue, but may get its evicted nodes again: " + obstacle);
    return {};
}

std::string requeue_in_slurm_within(Duration timeout, const std::string& excluded_nodes,
                                    const Environment& environment) {
    const auto scontrol = find_in_path("scontrol", environment);
    if (!scontrol) return fmt::format("scontrol is not in PATH on {}", this_host());
    const std::string job = slurm_job_name(environment);
    ChildProcess::Options command = requeue_command(*scontrol, job, excluded_nodes);
    command.environment = environment;
    ChildProcess child{std::move(command)};
    const TimePoint deadline = Clock::now() + timeout;
    std::string said;
    while (Clock::now() < deadline && becomes_ready(child.output(), POLLIN, deadline)) {
        if (child.read_output(said)) continue;
        // The TERM with which Slurm ends a requeued job can overtake its answer.
        const int code = child.wait();
        return code == 0 || code == exit_code::of_signal(SIGTERM) ? "" : describe_answer("scontrol", said);
    }
    return fmt::format(
        "`scontrol requeue {}` on {} gave no answer in {}; if squeue does not show the job, submit it again", job,
        this_host(), describe(timeout));
}

}  // namespace dlaunch
