#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "agent/plan/survey.hpp"
#include "agent/process/keeper.hpp"
#include "agent/process/setup_shell.hpp"
#include "common/os/blocking_call.hpp"

namespace dlaunch {

/// Makes a node ready for its job: it enters the working directory, runs --setup, surveys the node and makes the
/// scratch folder. Each of these runs off the loop, and has a deadline. Keep this object until the job ends.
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
    };

    NodePreparation(EventLoop& loop, Keeper& keeper, Settings settings, Handlers handlers);

private:
    /// `begin` gives the survey as far as it has come, and may block.
    void survey(std::function<Survey()> begin);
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
    Timer note_;
    Timer deadline_;
};

}  // namespace dlaunch
