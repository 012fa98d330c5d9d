#include "agent/evidence/process_status.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "common/os/descriptor.hpp"
#include "common/os/environment.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// /proc/PID/stat from its third field.
std::vector<std::string> stat_fields(std::string_view pid) {
    const std::string stat = read_file(fmt::format("/proc/{}/stat", pid)).value_or("");
    return words(stat.substr(stat.rfind(')') + 1));  // The name may hold anything.
}

/// Numbered as in proc(5).
std::optional<std::int64_t> stat_field(std::string_view pid, std::size_t number) {
    const std::vector<std::string> fields = stat_fields(pid);
    return number - 3 < fields.size() ? parse_integer(fields[number - 3]) : std::nullopt;
}

bool has_signal(pid_t pid, std::size_t field, int signal) {
    const auto signals = static_cast<std::uint64_t>(stat_field(std::to_string(pid), field).value_or(0));
    return ((signals >> static_cast<unsigned>(signal - 1)) & 1U) != 0;
}

/// The first file can be closed to a parent, and the second is blank for a moment after a process falls asleep.
bool is_in_sigwait(pid_t pid) {
    const auto read = [pid](const char* name) { return read_file(fmt::format("/proc/{}/{}", pid, name)).value_or(""); };
    return read("syscall").starts_with(fmt::format("{} ", SYS_rt_sigtimedwait)) ||
           contains(read("wchan"), "sigtimedwait");
}

/// Whether the signal has been sent to the process, which has not run since.
bool has_yet_to_take(pid_t pid, int signal) {
    constexpr std::string_view label = "\nShdPnd:\t";
    const std::string status = read_file(fmt::format("/proc/{}/status", pid)).value_or("");
    const std::size_t line = status.find(label);
    if (line == std::string::npos) return false;
    const std::uint64_t pending = std::strtoull(&status[line + label.size()], nullptr, 16);
    return ((pending >> static_cast<unsigned>(signal - 1)) & 1U) != 0;
}

}  // namespace

pid_t parent_of(pid_t pid) { return static_cast<pid_t>(stat_field(std::to_string(pid), 4).value_or(0)); }

char state_of(pid_t pid) {
    const std::vector<std::string> fields = stat_fields(std::to_string(pid));
    return fields.empty() ? '?' : fields.front().front();
}

std::int64_t major_faults_of(pid_t pid) { return stat_field(std::to_string(pid), 12).value_or(0); }

bool has_controlling_terminal() { return stat_field("self", 7).value_or(0) != 0; }

bool must_stay_awake() {
    const Environment environment = current_environment();
    return environment.contains("SGE_ROOT") && environment.contains("JOB_ID") && !has_controlling_terminal();
}

bool process_ignores(pid_t pid, int signal) { return has_signal(pid, 33, signal); }

bool process_catches(pid_t pid, int signal) { return has_signal(pid, 34, signal); }

bool process_awaits(pid_t pid, int signal) {
    // For as long as sigwait waits, the kernel unblocks its signals. The looks follow a process through that wait.
    return has_signal(pid, 32, signal) || is_in_sigwait(pid) || has_yet_to_take(pid, signal) ||
           has_signal(pid, 32, signal);
}

std::string process_name(pid_t pid) {
    std::string name = read_file(fmt::format("/proc/{}/comm", pid)).value_or("");
    if (name.ends_with('\n')) name.pop_back();
    return name;
}

std::vector<std::string> list_descriptors(pid_t pid) {
    std::vector<std::string> targets = list_folder(fmt::format("/proc/{}/fd", pid));
    for (std::string& target : targets) target = read_link(fmt::format("/proc/{}/fd/{}", pid, target));
    return targets;
}

bool is_slurm_step_daemon(pid_t pid) { return process_name(pid) == "slurmstepd"; }
bool is_pbs_mom(pid_t pid) { return process_name(pid) == "pbs_mom"; }
bool is_grid_engine_shepherd(pid_t pid) { return process_name(pid) == "sge_shepherd"; }

bool may_signal_whole_job(pid_t pid) {
    // The last two are LSF's.
    constexpr auto names = std::to_array<std::string_view>({"slurmstepd", "pbs_mom", "systemd", "sbatchd", "res"});
    return std::ranges::count(names, process_name(pid)) > 0;
}

}  // namespace dlaunch
