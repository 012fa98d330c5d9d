#include "agent/plan/wrapper.hpp"

#include <algorithm>

#include "agent/plan/rank_plan.hpp"
#include "common/failure.hpp"
#include "common/os/exec.hpp"

namespace dlaunch {
namespace {

Verdict explain_missing_wrapper(const std::string& name) {
    if (is_file(name) && !is_executable_file(name)) {
        return {exit_code::not_executable,
                fmt::format("{} of --wrap is not executable on {}; chmod +x it, or put its interpreter before it",
                            quote(name), this_host())};
    }
    // The value of an assignment may be a secret.
    if (const std::size_t equals = name.find('='); equals != std::string::npos) {
        return {exit_code::not_found,
                fmt::format("cannot find the program of --wrap on {}, where {}=... stands; put env before a variable",
                            this_host(), printable(name.substr(0, equals)))};
    }
    return {exit_code::not_found,
            fmt::format("cannot find {} of --wrap on {}{}; check the name, or load it with --setup", quote(name),
                        this_host(), contains(name, "/") ? "" : " in PATH")};
}

/// Every environment and nearly every image has python3, while many images have no python.
void name_python(const std::filesystem::path& python, const Environment& environment, WrappedCommand& wrapped) {
    const std::filesystem::path folder = python.parent_path();
    std::vector<std::string> names{python.filename()};
    std::error_code absent;
    if (std::filesystem::equivalent(folder / "python3", python, absent)) names.insert(names.begin(), "python3");
    const auto found = std::ranges::find_if(
        names, [&](const std::string& name) { return find_in_path(name, environment) == folder / name; });
    wrapped.first_word = found != names.end() ? *found : names.front();
    if (found == names.end())
        wrapped.search_path =
            fmt::format("{}:{}", folder.native(), lookup(environment, "PATH").value_or("/usr/bin:/bin"));
}

}  // namespace

WrappedCommand resolve_wrapper(const Wrapper& wrapper, const Command& program, const Environment& environment) {
    const std::string name = substitute(wrapper.words.front(), environment);
    WrappedCommand wrapped{
        .path = contains(name, "/") ? std::filesystem::path{name} : find_in_path(name, environment).value_or(name),
        .first_word = program.words.front()};
    if (!is_executable_file(wrapped.path)) wrapped.fault = explain_missing_wrapper(name);
    if (!program.is_python) return wrapped;
    if (const auto chosen = lookup(environment, "PYTHON_EXEC")) {
        wrapped.first_word = *chosen;
    } else if (!program.path.empty()) {
        name_python(program.path, environment, wrapped);
    }
    return wrapped;
}

bool wraps_any_of(const Wrapper& wrapper, int first_rank, int ranks) {
    return wrapper.wraps_all() || std::ranges::any_of(wrapper.ranks, [&](const RankRange& range) {
               return range.first < first_rank + ranks && first_rank <= range.last;
           });
}

void wrap_rank(const Wrapper& wrapper, const WrappedCommand& command, const std::filesystem::path& scratch,
               RankPlan& plan) {
    plan.environment["DLAUNCH_TMPDIR"] = scratch;
    if (command.search_path) plan.environment["PATH"] = *command.search_path;
    std::vector<std::string> words = wrapper.words;
    for (std::string& word : words) word = substitute(word, plan.environment);
    plan.words.front() = command.first_word;
    plan.words.insert(plan.words.begin(), words.begin(), words.end());
    plan.wrapped = true;
}

std::string warn_of_unknown_variable(const Wrapper& wrapper, const Environment& variables) {
    for (const std::string& word : wrapper.words) {
        std::vector<std::string> parts = split(word, '%');
        parts.erase(parts.begin());
        for (const std::string& part : parts) {
            const std::size_t end = part.find('}');
            if (!part.starts_with('{') || end == std::string::npos || variables.contains(part.substr(1, end - 1)))
                continue;
            return fmt::format(
                "warning: --wrap has {}, which is no variable of the ranks on {}, and so stays as it is written",
                quote('%' + part.substr(0, end + 1)), this_host());
        }
    }
    return {};
}

std::string warn_of_absent_ranks(const Wrapper& wrapper, int world_size) {
    const auto last = std::ranges::max_element(wrapper.ranks, {}, &RankRange::last);
    if (last == wrapper.ranks.end() || last->last < world_size) return {};
    return fmt::format("warning: --wrap-ranks names rank {}, but the job's last is {}{}", last->last, world_size - 1,
                       wraps_any_of(wrapper, 0, world_size) ? "" : ", so no rank is wrapped");
}

}  // namespace dlaunch
