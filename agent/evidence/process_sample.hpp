#pragma once

// What holds a process back, from two looks at /proc a moment apart. Nothing here needs the right to trace it, or takes
// the lock on its memory.

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>

namespace dlaunch {

struct ThreadSample {
    /// The letter that ps shows.
    char state = '?';
    /// The function of the kernel in which it sleeps, if that is known.
    std::string channel;
    /// How often it has left a processor.
    std::int64_t switches = 0;
};

struct ProcessSample {
    pid_t pid = 0;
    std::string name;
    /// The debugger that is attached to it, or 0.
    pid_t tracer = 0;
    std::int64_t swapped_kib = 0;
    std::int64_t major_faults = 0;
    /// By id: only those that are stopped, cannot be interrupted, or wait for a file system.
    std::map<pid_t, ThreadSample> held_threads;

    /// Whether a second sample could show anything.
    [[nodiscard]] bool is_suspect() const { return swapped_kib > 0 || !held_threads.empty(); }
};

[[nodiscard]] ProcessSample sample_process(pid_t pid);
/// How many pages the node has read back from swap since it started.
[[nodiscard]] std::int64_t count_swap_ins();

/// By a signal or by a debugger, and without having run in between.
[[nodiscard]] bool stays_stopped(const ProcessSample& before, const ProcessSample& after);

/// A phrase such as "is stopped by a signal", or nothing. `swap_ins` are the node's, between the samples.
[[nodiscard]] std::string describe_hindrance(const ProcessSample& before, const ProcessSample& after,
                                             std::int64_t swap_ins);

}  // namespace dlaunch
