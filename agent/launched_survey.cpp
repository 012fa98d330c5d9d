#include "agent/launched_survey.hpp"

#include <unistd.h>

#include "common/failure.hpp"

namespace dlaunch {

LaunchedSurvey survey_for_launch(const Launch& launch, const ScratchFolder& scratch) {
    std::error_code error;
    std::filesystem::current_path(launch.directory, error);
    if (error) {
        return {Verdict{
            exit_code::cannot_run,
            fmt::format("cannot enter the working directory {} on {}: {}; start dlaunch from one that every node has",
                        quote(launch.directory), this_host(), error.message())}};
    }
    Environment environment = from_assignments(launch.environment);
    environment.merge(current_environment());
    Environment fallback = from_assignments(launch.fallback_environment);
    // A scheduler may have made the launcher's on that host only.
    if (::access(lookup(fallback, "TMPDIR").value_or("").c_str(), W_OK) != 0) fallback.erase("TMPDIR");
    environment.merge(fallback);
    environment["PWD"] = launch.directory;
    Survey survey = survey_node(launch.spec, environment);
    if (!survey.fault) survey.fault = scratch.create();
    return {std::nullopt, std::move(survey)};
}

}  // namespace dlaunch
