#include "agent/plan/user_variables.hpp"

#include <algorithm>

#include "agent/plan/rank_plan.hpp"
#include "agent/plan/working_directory.hpp"
#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// Puts back each list of GPUs that `changed` has lost or widened. `changer` is the option that did so.
void keep_gpu_grant(const Environment& granted, Environment& changed, std::string_view changer, NodeReport& report) {
    for (const std::string name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) {
        const auto wanted = changed.find(name);
        // HIP reads CUDA's list only while it has none of its own.
        const bool hides_cudas = name.starts_with("HIP") && wanted != changed.end() && !granted.contains(name);
        const auto own = granted.find(hides_cudas ? "CUDA_VISIBLE_DEVICES" : name);
        if (own == granted.end()) continue;
        const std::vector<std::string> entries = split(own->second, ',');
        const auto is_granted = [&](const std::string& entry) { return std::ranges::count(entries, entry) > 0; };
        const bool is_unset = wanted == changed.end();
        if (!is_unset && (wanted->second.empty() || std::ranges::all_of(split(wanted->second, ','), is_granted)))
            continue;
        const std::string change = is_unset ? "unset " + name : fmt::format("{}={}", name, printable(wanted->second));
        report.findings.push_back(
            {Severity::warning,
             fmt::format("{} {} is ignored, since the node was granted {}", changer, change, quote(own->second)),
             "name some of those, or use --include"});
        changed[name] = own->second;
    }
}

/// The variables that --setup has changed in vain, since dlaunch sets them for each rank.
std::vector<std::string> find_overridden(const AgentSpec& spec, const Environment& before, const Environment& after) {
    const std::string mark = "from --setup";
    Survey trial{.bindings = {RankBinding{}}};
    for (const auto& [name, value] : after) {
        if (lookup(before, name).value_or("") != value) trial.environment[name] = mark;
    }
    const Environment of_rank = plan_ranks(spec, trial, Round{}, {}, {}).front().environment;
    std::vector<std::string> names;
    for (const auto& [name, value] : trial.environment) {
        // The hook's folder is only put in front of PYTHONPATH.
        if (!lookup(of_rank, name).value_or("").ends_with(mark)) names.push_back(printable(name));
    }
    return names;
}

/// These describe the shell, which the ranks do not run under.
void restore_shell_variables(const Environment& before, Environment& after) {
    for (const char* name : {"_", "SHLVL"}) {
        after.erase(name);
        if (const auto value = before.find(name); value != before.end()) after.insert(*value);
    }
}

}  // namespace

Environment add_extra_variables(const Environment& inherited, Environment extra, NodeReport& report) {
    extra.insert(inherited.begin(), inherited.end());
    keep_gpu_grant(inherited, extra, "-x", report);
    return extra;
}

void adopt_setup(const AgentSpec& spec, const SetupTranscript& setup, Survey& survey) {
    survey.fault = setup.failure();
    if (survey.fault) return;
    const Environment& before = survey.environment;
    Environment after = setup.variables();
    restore_shell_variables(before, after);
    keep_gpu_grant(before, after, "--setup's", survey.report);

    std::vector<Finding>& findings = survey.report.findings;
    if (const std::vector<std::string> names = find_overridden(spec, before, after); !names.empty()) {
        findings.push_back({Severity::warning,
                            fmt::format("--setup sets {} in vain, since each rank gets dlaunch's", list_some(names)),
                            "leave that out; options such as --master-port change dlaunch's values"});
    }
    if (setup.changed_limits()) {
        findings.push_back({Severity::warning, "--setup changes a ulimit or the umask, which the ranks do not get",
                            "for a limit, use prlimit, as in --wrap 'prlimit --stack=unlimited'"});
    }
    survey.setup_chose_python = find_python_in_path(after) != find_python_in_path(before);
    survey.environment = std::move(after);
    try {
        survey.directory = enter_working_directory(setup.directory(), "", survey.environment);
    } catch (const Failure& failure) {
        survey.fault = {failure.code(), failure.what()};
    }
}

}  // namespace dlaunch
