#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "agent/plan/survey.hpp"
#include "agent/process/keeper.hpp"
#include "agent/process/setup_shell.hpp"
#include "agent/sweep/claim_watch.hpp"
#include "agent/sweep/gpu_claim.hpp"
#include "common/os/blocking_call.hpp"

namespace dlaunch {

/// Makes a node ready for its job: it enters the working directory, runs --setup, surveys the node, claims its
/// GPUs and makes the scratch folder. Each of these runs off the loop, and all but --wait-for-gpus have a deadline.
/// Keep this object until the job ends.
class NodePreparation {
public:
    struct Settings {
        AgentSpec spec;
        /// The launcher's working directory, if there is a launcher.
        std::filesystem::path base;
        std::optional<unsigned> umask;
        /// Gives the variables that the ranks inherit. It may block.
        std::function<Environment()> environment;
        /// How long to wait for a disk. However short it is, a slow one gets 30 s.
        Duration disk_timeout{};
    };

    struct Handlers {
        /// Also gets a node that cannot take part, which has a fault.
        std::function<void(Survey)> surveyed;
        std::function<void(const Verdict&)> timed_out;
        std::function<void(const std::string&)> say;
        /// Optional. The first is called if the node has to wait, and the second before `surveyed`.
        Callback waits_for_gpus;
        std::function<void(const GpuUse&)> gpus_taken;
    };

    NodePreparation(EventLoop& loop, Keeper& keeper, Settings settings, Handlers handlers);

private:
    /// `begin` gives the survey as far as it has come, and may block.
    void survey(std::function<Survey()> begin);
    /// Surveys again once the GPUs are free, since what is known of them is stale by then.
    void await_gpus(const std::shared_ptr<const Survey>& begun);
    void run_setup(Survey begun, const std::filesystem::path& bash);
    void setup_ended(const Survey& begun, const SetupTranscript& transcript);
    /// Says after a while what it waits for, and gives up after `timeout`.
    void wait(Duration timeout, std::function<std::string()> note, std::function<Verdict()> verdict);
    void wait_for_disk();

    EventLoop& loop_;
    Keeper& keeper_;
    Settings settings_;
    Handlers handlers_;
    BlockingCall surveying_;
    std::optional<SetupShell> shell_;
    /// Null for a job that claims nothing.
    std::shared_ptr<GpuClaim> claim_;
    ClaimWatch claim_watch_;
    Timer note_;
    Timer deadline_;
};

}  // namespace dlaunch
