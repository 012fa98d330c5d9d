#include "agent/node_preparation.hpp"

#include <algorithm>
#include <utility>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// Twice the time that NVML gets, which has a warning of its own.
constexpr Duration preparation_notice = 10s;
constexpr Duration shortest_disk_timeout = 30s;

}  // namespace

NodePreparation::NodePreparation(EventLoop& loop, Keeper& keeper, Settings settings, Handlers handlers)
    : settings_{std::move(settings)}, handlers_{std::move(handlers)}, surveying_{loop}, note_{loop}, deadline_{loop} {
    const auto survey = [settings = settings_, scratch = keeper.scratch_folder()] {
        Survey found = survey_node(settings.spec, begin_survey(settings.spec, settings.environment(), settings.base));
        if (!found.fault) found.fault = scratch.create();
        return found;
    };
    surveying_.start(survey, [this](Survey found) {
        note_.cancel();
        deadline_.cancel();
        handlers_.surveyed(std::move(found));
    });
    wait_for_disk();
}

void NodePreparation::wait(Duration timeout, std::function<std::string()> note, std::function<Verdict()> verdict) {
    if (settings_.spec.verbosity >= 0)
        note_.after(preparation_notice, [this, note = std::move(note)] { handlers_.say(note()); });
    deadline_.after(timeout, [this, verdict = std::move(verdict)] {
        surveying_.cancel();
        note_.cancel();
        handlers_.timed_out(verdict());
    });
}

void NodePreparation::wait_for_disk() {
    static constexpr std::string_view places = "the working directory, the program, its settings";
    const Duration timeout = std::max(settings_.disk_timeout, shortest_disk_timeout);
    wait(
        timeout, [] { return fmt::format("{} is waiting for a disk: that of {} or TMPDIR", this_host(), places); },
        [timeout] {
            return Verdict{
                exit_code::cannot_run,
                fmt::format("{} has not finished reading {} and TMPDIR in {}; look for a file system that hangs there",
                            this_host(), places, describe(timeout))};
        });
}

}  // namespace dlaunch
