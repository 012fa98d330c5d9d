#include "agent/node_preparation.hpp"

#include <algorithm>
#include <utility>

#include "agent/plan/user_variables.hpp"
#include "agent/watch/hook_files.hpp"
#include "common/failure.hpp"
#include "common/os/exec.hpp"

namespace dlaunch {
namespace {

/// Twice the time that NVML gets, which has a warning of its own.
constexpr Duration preparation_notice = 10s;
constexpr Duration shortest_disk_timeout = 30s;

struct SetupStart {
    Survey survey;
    std::filesystem::path bash;
};

/// Blocks. The launcher's PATH need not suit this host.
SetupStart find_bash(Survey survey) {
    auto bash = find_in_path("bash", survey.environment);
    if (!bash) bash = find_in_path("bash", {});
    if (!bash && !survey.fault) {
        survey.fault = {exit_code::cannot_run,
                        fmt::format("--setup needs bash, which {} lacks; install it, or use --env-file", this_host())};
    }
    return {std::move(survey), bash.value_or("")};
}

}  // namespace

NodePreparation::NodePreparation(EventLoop& loop, Keeper& keeper, Settings settings, Handlers handlers)
    : loop_{loop},
      keeper_{keeper},
      settings_{std::move(settings)},
      handlers_{std::move(handlers)},
      surveying_{loop},
      claim_watch_{loop},
      note_{loop},
      deadline_{loop} {
    if (!settings_.spec.claim_id.empty())
        claim_ = std::make_shared<GpuClaim>(settings_.spec, keeper.claim_slot(), settings_.environment);
    const auto begin = [given = settings_] { return begin_survey(given.spec, given.environment(), given.base); };
    if (settings_.spec.setup.empty()) {
        survey(begin);
        return;
    }
    surveying_.start([begin] { return find_bash(begin()); },
                     [this](SetupStart start) { run_setup(std::move(start.survey), start.bash); });
    wait_for_disk();
}

void NodePreparation::survey(std::function<Survey()> begin) {
    const auto begun = std::make_shared<Survey>();
    const auto work = [begin = std::move(begin), begun, spec = settings_.spec, scratch = keeper_.scratch_folder(),
                       claim = claim_] {
        *begun = begin();
        Survey found = survey_node(spec, *begun, claim ? std::bind_front(&GpuClaim::take, claim) : ClaimGpus{});
        if (claim && claim->must_wait()) return found;
        if (!found.fault) found.fault = scratch.create();
        if (!found.fault && spec.watch) write_hook(scratch.path());
        return found;
    };
    surveying_.start(work, [this, begun](Survey found) {
        note_.cancel();
        deadline_.cancel();
        if (claim_ && claim_->must_wait() && !found.fault) {
            if (handlers_.waits_for_gpus) handlers_.waits_for_gpus();
            if (settings_.spec.verbosity >= 0)
                handlers_.say(fmt::format("waiting on {} for {}", this_host(), claim_->describe_lack()));
            await_gpus(begun);
            return;
        }
        if (const auto use = claim_ ? claim_->use() : std::nullopt; use && handlers_.gpus_taken)
            handlers_.gpus_taken(*use);
        handlers_.surveyed(std::move(found));
    });
    wait_for_disk();
}

void NodePreparation::await_gpus(const std::shared_ptr<const Survey>& begun) {
    if (!claim_->must_wait()) {
        claim_watch_.finish();
        survey([begun] { return *begun; });
        return;
    }
    claim_watch_.wait(claim_->others(), ClaimWatch::usual_look, [this, begun] {
        surveying_.start([claim = claim_] { claim->try_again(); }, [this, begun] { await_gpus(begun); });
    });
}

void NodePreparation::run_setup(Survey begun, const std::filesystem::path& bash) {
    if (begun.fault) {
        survey([begun] { return begun; });
        return;
    }
    const AgentSpec& spec = settings_.spec;
    const SpawnRank order{.path = bash,
                          .environment = to_assignments(begun.environment),
                          .directory = begun.directory,
                          .umask = settings_.umask};
    try {
        shell_.emplace(loop_, keeper_, order, spec.setup,
                       [this, begun](const SetupTranscript& transcript) { setup_ended(begun, transcript); });
    } catch (const Failure& failure) {
        begun.fault = {failure.code(), fmt::format("{} for --setup on {}", failure.what(), this_host())};
        survey([begun] { return begun; });
        return;
    }
    const auto progress = [this] { return shell_->transcript().describe_progress(); };
    wait(
        spec.join_timeout, [progress] { return fmt::format("{} is waiting for {}", this_host(), progress()); },
        [this, progress] {
            return Verdict{
                exit_code::deadline,
                fmt::format("--join-timeout passed while {} was waiting for {}; raise it, or try that in bash there{}",
                            this_host(), progress(), shell_->transcript().quoted_output())};
        });
}

void NodePreparation::setup_ended(const Survey& begun, const SetupTranscript& transcript) {
    if (const std::string output = transcript.quoted_output();
        settings_.spec.verbosity > 0 && !output.empty() && !transcript.failure())
        handlers_.say(fmt::format("--setup on {} printed:{}", this_host(), output));
    survey([spec = settings_.spec, transcript, found = begun]() mutable {
        adopt_setup(spec, transcript, found);
        return found;
    });
}

void NodePreparation::wait(Duration timeout, std::function<std::string()> note, std::function<Verdict()> verdict) {
    if (settings_.spec.verbosity >= 0)
        note_.after(preparation_notice, [this, note = std::move(note)] { handlers_.say(note()); });
    deadline_.after(timeout, [this, verdict = std::move(verdict)] {
        surveying_.cancel();
        note_.cancel();
        const Verdict reached = verdict();
        shell_.reset();
        handlers_.timed_out(reached);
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
