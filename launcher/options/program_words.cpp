#include "launcher/options/program_words.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/failure.hpp"
#include "launcher/options/extra_variables.hpp"

namespace dlaunch {

void check_program_name(std::string_view word) {
    // The hyphens, dashes and minus signs that word processors and web pages put in place of "-" or "--".
    constexpr auto dashes =
        std::to_array<std::string_view>({"\u2010", "\u2011", "\u2012", "\u2013", "\u2014", "\u2212", "\uff0d"});
    if (std::ranges::any_of(dashes, [&](std::string_view dash) { return word.starts_with(dash); }))
        reject_input("{} begins with a typographic dash; type the option again, with --", quote(word));
    if (word.starts_with("\u00a0"))
        reject_input("{} begins with a no-break space, as text from a web page may; type it again", quote(word));
    if (!word.empty() && (trim(word).empty() || trim(word).starts_with("--"))) {
        reject_input(
            "{} stands where the program's name should; look for a blank or a Windows line end after a backslash",
            quote(word));
    }
    if (begins_with_assignment(word)) {
        reject_input("{}=... stands where the program's name should; put it before dlaunch, or after -x",
                     word.substr(0, word.find('=')));
    }
}

bool runs_launcher(std::span<const std::string> program) {
    constexpr auto launchers =
        std::to_array<std::string_view>({"torchrun", "torch.distributed.run", "torch.distributed.launch", "deepspeed",
                                         "horovodrun", "mpirun", "mpiexec"});
    if (program.size() > 2 && program[1] == "-m") program = program.subspan(2);
    if (program.size() < 2) return false;
    const std::string name = std::filesystem::path{program[0]}.filename();
    return std::ranges::count(launchers, name) > 0 || (name == "accelerate" && program[1] == "launch");
}

std::optional<std::string> note_late_options(const CommandLine& line, std::span<const DeclaredOption> options) {
    // Nearly every program has these of its own.
    constexpr auto everybodys = std::to_array<std::string_view>({"help", "version", "verbose", "quiet"});
    if (line.program.empty() || runs_launcher(line.program) ||
        std::filesystem::path{line.program.front()}.filename() == "dlaunch")
        return std::nullopt;
    std::vector<std::string> flags;
    for (const std::string& word : std::span{line.program}.subspan(1)) {
        if (!word.starts_with("--")) continue;
        const std::string flag = word.substr(0, word.find('='));
        std::string name = flag.substr(2);
        std::ranges::replace(name, '_', '-');
        const bool is_ours = std::ranges::count(options, name, &DeclaredOption::name) > 0;
        if (is_ours && !line.settings.contains(name) && std::ranges::count(everybodys, name) == 0 &&
            std::ranges::count(flags, flag) == 0)
            flags.push_back(flag);
    }
    if (flags.empty()) return std::nullopt;
    return fmt::format("{0} {1} to the program; dlaunch's own options go before {2}, and `-- {2}` drops this note",
                       list_some(flags), flags.size() == 1 ? "goes" : "go", printable(line.program.front()));
}

}  // namespace dlaunch
