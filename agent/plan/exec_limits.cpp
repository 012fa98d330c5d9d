#include "agent/plan/exec_limits.hpp"

#include <unistd.h>

#include <algorithm>

#include "agent/plan/rank_plan.hpp"
#include "common/failure.hpp"

namespace dlaunch {

namespace {

/// The most arguments and variables, which leaves room for dlaunch's own in the order to the keeper.
constexpr std::size_t most_exec_strings = 524'000;

}  // namespace

void check_exec_limits(const AgentSpec& spec, const Survey& survey) {
    // The kernel's MAX_ARG_STRLEN, less the final zero.
    const std::size_t longest = 32 * static_cast<std::size_t>(::sysconf(_SC_PAGESIZE)) - 1;
    const std::size_t most_bytes = std::min(static_cast<std::size_t>(::sysconf(_SC_ARG_MAX)), most_exec_bytes);
    std::size_t bytes = 0;
    const auto count = [&](std::string_view kind, std::string_view name, std::size_t length) {
        if (length > longest) {
            reject_input("the {} {} is longer than the {} bytes that Linux allows on {}; pass it in a file", kind,
                         quote(name), longest, this_host());
        }
        bytes += exec_bytes(length);
        if (bytes > most_bytes) {
            reject_input(
                "the program's arguments and variables, with those of --env-file and --env, exceed the {} bytes that "
                "Linux allows on {}; pass some in a file{}",
                most_bytes, this_host(), most_bytes < most_exec_bytes ? ", or raise `ulimit -s`" : "");
        }
    };

    if (survey.environment.size() + spec.program.arguments.size() > most_exec_strings)
        reject_input("a program may have at most {} arguments and variables; pass some in a file", most_exec_strings);
    Environment own = job_variables(spec, survey, Round{});
    for (const std::string& name : survey.gpus.variables) own[name] = lookup(survey.environment, name).value_or("");
    for (const auto& [name, value] : own) count("variable", name, name.size() + 1 + value.size());
    for (const auto& [name, value] : survey.environment) {
        if (!own.contains(name)) count("variable", name, name.size() + 1 + value.size());
    }
    for (const std::string& argument : spec.program.arguments)
        count("argument", argument, substitute(argument, own, longest).size());
    for (const std::string& word : spec.wrapper.words)
        count("word of --wrap", word, substitute(word, survey.environment, longest).size());
}

}  // namespace dlaunch
