#include "launcher/options/wrapper_options.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>

#include "agent/plan/wrapper.hpp"
#include "launcher/options/shell_words.hpp"

namespace dlaunch {
namespace {

std::vector<RankRange> read_rank_ranges(const Setting& setting) {
    std::vector<RankRange> ranges;
    for (const std::string& item : split(setting.value, ',')) {
        const std::vector<std::string> ends = split(item, '-');
        const auto first = parse_integer(trim(ends.front()));
        const auto last = parse_integer(trim(ends.back()));
        if (ends.size() > 2 || !first || !last || *first > *last || *last > INT_MAX)
            reject(setting, "ranks and rising ranges of them, as in 0,8-11");
        ranges.push_back({static_cast<int>(*first), static_cast<int>(*last)});
    }
    return ranges;
}

/// A word after a container runtime's name that makes it start the program without the variables that it was given.
struct CleanStart {
    std::string_view runtime;
    std::string_view word;
};

// clang-format off
constexpr auto clean_starts = std::to_array<CleanStart>({
    {"apptainer", "--cleanenv"}, {"apptainer", "--containall"}, {"apptainer", "--compat"}, {"apptainer", "-e"}, {"apptainer", "-C"},
    {"singularity", "--cleanenv"}, {"singularity", "--containall"}, {"singularity", "--compat"}, {"singularity", "-e"}, {"singularity", "-C"},
    {"bwrap", "--clearenv"}, {"docker", "run"}, {"podman", "run"},
});
// clang-format on

/// A program that looks for RANK and finds none commonly trains alone, without a word.
/// In PROGRAM's words a single letter may be the option of a program inside.
std::optional<std::string> warn_of_lost_variables(const std::vector<std::string>& words, bool only_runtimes_words) {
    const auto passes_variables = [](const std::string& word) {
        return contains(word, "RANK") || word.starts_with("--env-file") || word == "--env-host";
    };
    if (words.empty() || std::ranges::any_of(words, passes_variables)) return std::nullopt;
    const std::string name = std::filesystem::path{words.front()}.filename();
    for (const auto& [runtime, word] : clean_starts) {
        if (name != runtime || std::ranges::count(words, word) == 0 || (word.size() == 2 && !only_runtimes_words))
            continue;
        return fmt::format("{} {} keeps RANK from the program, so each rank may train alone; {}", runtime, word,
                           pass_variables_advice);
    }
    return std::nullopt;
}

}  // namespace

void read_wrapper(const SettingReader& reader, Options& options) {
    AgentSpec& spec = options.spec;
    Wrapper& wrapper = spec.wrapper;
    if (const Setting* command = reader.unless_empty("wrap")) {
        ShellWords split = split_shell_words(*command);
        wrapper.words = std::move(split.words);
        if (wrapper.words.empty() || wrapper.words.front().empty()) reject(*command, "a command");
        if (!split.shell_syntax.empty()) {
            options.warnings.push_back(
                fmt::format("no shell runs {}, so its {} stays as it is written; %{{NAME}} gives a rank's variable, "
                            "and single quotes "
                            "drop this warning",
                            command->origin, quote(split.shell_syntax)));
        }
    }
    if (const Setting* ranks = reader.last("wrap-ranks")) {
        if (reader.last("wrap") == nullptr) reject_input("{} needs a --wrap COMMAND", ranks->origin);
        std::vector<RankRange> ranges = read_rank_ranges(*ranks);
        if (!wrapper.words.empty()) wrapper.ranks = std::move(ranges);
    }
    if (wrapper.wraps_all() && !spec.preload.empty()) {
        options.warnings.emplace_back("--preload is off, since --wrap starts a Python for each rank");
        spec.preload.clear();
    }

    std::vector<std::string> program{spec.program.name};
    extend(program, spec.program.arguments);
    auto warning = warn_of_lost_variables(wrapper.words, true);
    if (!warning) warning = warn_of_lost_variables(program, false);
    if (warning) options.warnings.push_back(std::move(*warning));
}

}  // namespace dlaunch
