#include "agent/evidence/process_sample.hpp"

#include <algorithm>

#include "agent/evidence/file_wait.hpp"
#include "agent/evidence/process_status.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_threads_sampled = 1024;
/// Fewer may be old pages that happen to be touched.
constexpr std::int64_t least_faults_of_swapping = 8;

/// The word after the label that begins a line, as in /proc/PID/status and /proc/vmstat.
std::string word_after(const std::string& text, std::string_view label) {
    const std::size_t found = text.find(fmt::format("\n{}", label));
    if (found == std::string::npos) return {};
    const std::vector<std::string> rest = words(std::string_view{text}.substr(found + 1 + label.size(), 32));
    return rest.empty() ? "" : rest.front();
}

std::int64_t number_after(const std::string& text, std::string_view label) {
    return parse_integer(word_after(text, label)).value_or(0);
}

bool is_stop(char state) { return state == 'T' || state == 't'; }

ThreadSample sample_thread(const std::string& folder) {
    const std::string status = read_file(folder + "/status").value_or("");
    const std::string state = word_after(status, "State:");
    const std::string channel = read_file(folder + "/wchan", 100).value_or("");
    return {state.empty() ? '?' : state.front(), channel == "0" ? "" : channel,
            number_after(status, "voluntary_ctxt_switches:") + number_after(status, "nonvoluntary_ctxt_switches:")};
}

/// The first thread that was held in both samples and is not stopped.
std::string describe_wait(const ProcessSample& before, const ProcessSample& after) {
    for (const auto& [id, now] : after.held_threads) {
        const auto then = before.held_threads.find(id);
        if (then == before.held_threads.end() || is_stop(now.state) || is_stop(then->second.state)) continue;
        // A slow disk has a thread wait again and again. Elsewhere, short waits are the ordinary work of a driver.
        if (std::string phrase = describe_file_wait(after.pid, id, now.channel); !phrase.empty()) return phrase;
        if (now.switches == then->second.switches)
            return fmt::format("is stuck in the kernel{}{}", now.channel.empty() ? "" : ", in ", now.channel);
    }
    return {};
}

}  // namespace

ProcessSample sample_process(pid_t pid) {
    const std::string status = read_file(fmt::format("/proc/{}/status", pid)).value_or("");
    ProcessSample sample{pid, process_name(pid), static_cast<pid_t>(number_after(status, "TracerPid:")),
                         number_after(status, "VmSwap:"), major_faults_of(pid)};
    std::vector<std::string> threads = list_folder(fmt::format("/proc/{}/task", pid));
    threads.resize(std::min(threads.size(), most_threads_sampled));
    for (const std::string& id : threads) {
        ThreadSample thread = sample_thread(fmt::format("/proc/{}/task/{}", pid, id));
        if (is_stop(thread.state) || thread.state == 'D' || waits_for_file_server(thread.channel))
            sample.held_threads[static_cast<pid_t>(parse_integer(id).value_or(0))] = std::move(thread);
    }
    return sample;
}

std::int64_t count_swap_ins() {
    const std::string counts = read_file("/proc/vmstat").value_or("");
    return number_after(counts, "pswpin ") + number_after(counts, "zswpin ");
}

bool stays_stopped(const ProcessSample& before, const ProcessSample& after) {
    const auto then = before.held_threads.find(before.pid);
    const auto now = after.held_threads.find(after.pid);
    // Under strace a process stops at every call, but goes on.
    return then != before.held_threads.end() && now != after.held_threads.end() && is_stop(now->second.state) &&
           now->second.switches == then->second.switches;
}

std::string describe_hindrance(const ProcessSample& before, const ProcessSample& after, std::int64_t swap_ins) {
    if (stays_stopped(before, after)) {
        if (after.tracer == 0) return "is stopped by a signal";
        return fmt::format("is stopped by a debugger ({}, pid {})", process_name(after.tracer), after.tracer);
    }
    // A data set that is mapped into memory causes major faults too, but no reading from swap.
    if (after.swapped_kib > 0 &&
        std::min(after.major_faults - before.major_faults, swap_ins) >= least_faults_of_swapping) {
        return fmt::format("is swapping, with {} MiB in swap", (after.swapped_kib + 1023) / 1024);
    }
    return describe_wait(before, after);
}

}  // namespace dlaunch
