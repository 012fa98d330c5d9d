#pragma once

// --wrap: words in front of a rank's command.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "agent/plan/program.hpp"

namespace dlaunch {

struct RankPlan;

/// For a program that has none of the rank's variables. It names those that PyTorch cannot do without.
inline constexpr std::string_view pass_variables_advice =
    "a container with a clean environment, as under --cleanenv or --containall, must be passed the rank's variables: "
    "--env RANK=%{RANK}, and likewise LOCAL_RANK, WORLD_SIZE, MASTER_ADDR, MASTER_PORT, TORCHELASTIC_USE_AGENT_STORE "
    "and "
    "TORCHELASTIC_RESTART_COUNT";

/// How this node runs a rank under the wrapper.
struct WrappedCommand {
    /// The wrapper's.
    std::filesystem::path path;
    /// The first word of the program's command. It gives Python by name, since a container has its own.
    std::string first_word;
    /// The PATH in which a wrapper that is no container finds the usual Python by that name, if the ranks' is not that.
    std::optional<std::string> search_path;
    /// Why no rank can be wrapped here.
    std::optional<Verdict> fault;
};

/// It blocks.
[[nodiscard]] WrappedCommand resolve_wrapper(const Wrapper& wrapper, const Command& program,
                                             const Environment& environment);

[[nodiscard]] bool wraps_any_of(const Wrapper& wrapper, int first_rank, int ranks);

/// `scratch` is the folder with the rank's error and heartbeat files, which a container must be given.
void wrap_rank(const Wrapper& wrapper, const WrappedCommand& command, const std::filesystem::path& scratch,
               RankPlan& plan);

/// A warning if a word of --wrap has a %{NAME} that is none of these variables, or nothing.
[[nodiscard]] std::string warn_of_unknown_variable(const Wrapper& wrapper, const Environment& variables);

/// A warning if --wrap-ranks names a rank that the job does not have, or nothing.
[[nodiscard]] std::string warn_of_absent_ranks(const Wrapper& wrapper, int world_size);

}  // namespace dlaunch
