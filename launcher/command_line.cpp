#include "launcher/command_line.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "common/failure.hpp"
#include "launcher/option_table.hpp"

namespace dlaunch {
namespace {

const OptionInfo& find_by_name(std::string name) {
    const std::string typed = "--" + name;
    std::ranges::replace(name, '_', '-');
    const OptionInfo* found = nullptr;
    std::vector<std::string> matches;
    for (const OptionInfo& option : option_table()) {
        if (option.name == name) return option;
        if (name.empty() || !option.name.starts_with(name)) continue;
        found = &option;
        matches.push_back(cat("--", option.name));
    }
    if (matches.size() > 1) reject_input(quote(typed), " could be ", join(matches, " or "), "; spell it out");
    constexpr std::array unsupported{"rdzv-conf",
                                     "run-path",
                                     "start-method",
                                     "log-dir",
                                     "redirects",
                                     "tee",
                                     "log-line-prefix-template",
                                     "local-ranks-filter",
                                     "duplicate-stdout-filters",
                                     "duplicate-stderr-filters",
                                     "logs-specs",
                                     "event-log-handler",
                                     "signals-to-handle",
                                     "print-completion"};
    if (std::ranges::count(unsupported, name) > 0)
        reject_input("torchrun's --", name, " is not supported; leave it out");
    if (found == nullptr) {
        reject_input("unknown option ", quote(typed),
                     "; see dlaunch --help. Options for your program go after its name");
    }
    return *found;
}

const OptionInfo& find_by_letter(const std::string& word) {
    const auto table = option_table();
    const auto found = std::ranges::find(table, word[1], &OptionInfo::letter);
    if (found == table.end() || (found->value.empty() && word.size() > 2)) {
        reject_input("unknown option ", quote(word), "; see dlaunch --help");
    }
    return *found;
}

/// Removes one option, with its value, from the front of `rest`.
void read_option(std::span<const std::string>& rest, CommandLine& line) {
    const std::string& word = rest.front();
    rest = rest.subspan(1);

    const bool is_long = word.starts_with("--");
    const std::size_t equals = word.find('=');
    const OptionInfo& option = is_long ? find_by_name(word.substr(0, equals).substr(2)) : find_by_letter(word);
    Setting setting{"1", cat("--", option.name)};
    if (is_long && equals != std::string::npos) {
        setting.value = word.substr(equals + 1);
    } else if (!is_long && word.size() > 2) {
        setting.value = word.substr(2);
    } else if (!option.value.empty()) {
        // An unset shell variable leaves the next option where the value should be.
        const bool swallows_option = !rest.empty() && rest.front().starts_with("--") && option.name != "launcher-arg";
        if (rest.empty() || swallows_option) reject_input(setting.origin, " needs a value: ", option.value);
        setting.value = rest.front();
        rest = rest.subspan(1);
    }
    line.settings[option.name].push_back(std::move(setting));
}

std::string upper_snake(std::string_view name) {
    std::string upper{name};
    for (char& letter : upper) letter = letter == '-' ? '_' : static_cast<char>(letter - 'a' + 'A');
    return upper;
}

void read_variables(const Environment& environment, CommandLine& line) {
    for (const OptionInfo& option : option_table()) {
        // DLAUNCH_VERSION is what a Dockerfile or a module file would call the version that it installs.
        if (option.name == "version" || option.name == "help") continue;
        for (const std::string_view prefix : {"DLAUNCH_", "PET_"}) {
            if (line.settings.contains(option.name) || (prefix == "PET_" && !option.torchrun)) break;
            const std::string variable = cat(prefix, upper_snake(option.name));
            if (const auto value = lookup(environment, variable)) line.settings[option.name] = {{*value, variable}};
        }
    }
}

}  // namespace

CommandLine read_command_line(const std::vector<std::string>& arguments, const Environment& environment) {
    CommandLine line;
    std::span rest{arguments};
    while (!rest.empty() && rest.front().size() > 1 && rest.front().starts_with('-')) {
        if (rest.front() == "--") {
            rest = rest.subspan(1);
            break;
        }
        read_option(rest, line);
    }
    line.program.assign(rest.begin(), rest.end());
    read_variables(environment, line);
    return line;
}

}  // namespace dlaunch
