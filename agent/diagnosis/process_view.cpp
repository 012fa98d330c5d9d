#include "agent/diagnosis/process_view.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "agent/evidence/process_status.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t largest_family = 512;

std::filesystem::path executable_of(pid_t pid) { return read_link(fmt::format("/proc/{}/exe", pid)); }

std::string name_of(pid_t pid) { return executable_of(pid).filename(); }

bool is_python(pid_t pid) { return name_of(pid).starts_with("python") || name_of(pid).starts_with("platform-python"); }

bool is_wrapper(pid_t pid) {
    constexpr std::array wrappers{"sh",           "bash",   "dash", "zsh",    "ksh",   "tcsh",
                                  "timeout",      "time",   "tee",  "setsid", "bwrap", "starter",
                                  "starter-suid", "strace", "gdb",  "perf",   "nsys",  ""};
    return std::ranges::count(wrappers, name_of(pid)) > 0;
}

}  // namespace

std::vector<pid_t> family_of(pid_t rank) {
    std::multimap<pid_t, pid_t> by_parent;
    const bool listed = ::access(fmt::format("/proc/{}/task/{}/children", rank, rank).c_str(), R_OK) == 0;
    for (const std::string& name : listed ? std::vector<std::string>{} : list_folder("/proc")) {
        if (const auto pid = static_cast<pid_t>(parse_integer(name).value_or(0)); pid > 0)
            by_parent.emplace(parent_of(pid), pid);
    }
    std::vector<pid_t> family{rank};
    for (std::size_t index = 0; index < std::min(family.size(), largest_family); ++index) {
        const pid_t parent = family[index];
        for (const std::string& child :
             words(read_file(fmt::format("/proc/{}/task/{}/children", parent, parent)).value_or("")))
            by_parent.emplace(parent, static_cast<pid_t>(parse_integer(child).value_or(0)));
        for (auto [child, end] = by_parent.equal_range(parent); child != end; ++child) family.push_back(child->second);
    }
    return family;
}

ProcessView view_process(pid_t rank) {
    ProcessView view{.family = family_of(rank)};
    auto worker = std::ranges::find_if(view.family, is_python);
    const auto program = std::ranges::find_if_not(view.family, is_wrapper);
    if (worker == view.family.end()) worker = program;
    view.pid = worker == view.family.end() ? view.family.back() : *worker;
    if (is_python(view.pid)) view.python = executable_of(view.pid);

    using enum RankState::Life;
    const char state = state_of(view.pid);
    view.life = state == 'T' ? stopped : running;
    if (state == 'D') view.life = in_kernel;
    const std::string channel = read_file(fmt::format("/proc/{}/wchan", view.pid), 100).value_or("");
    const std::string_view otherwise = state == 'R' ? "its own code" : "the kernel";
    view.kernel_frame = fmt::format("{} ({}, state {})", channel.size() > 1 && state != 'R' ? channel : otherwise,
                                    name_of(view.pid), state);
    return view;
}

}  // namespace dlaunch
