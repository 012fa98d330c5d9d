#include "launcher/options/program_words.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "common/text.hpp"

namespace dlaunch {

bool runs_launcher(std::span<const std::string> program) {
    constexpr auto launchers =
        std::to_array<std::string_view>({"torchrun", "torch.distributed.run", "torch.distributed.launch", "deepspeed",
                                         "horovodrun", "mpirun", "mpiexec"});
    if (program.size() > 2 && program[1] == "-m" && contains(program[0], "python")) program = program.subspan(2);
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
