#include "launcher/options/command_line.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "common/failure.hpp"
#include "launcher/options/option_table.hpp"

namespace dlaunch {
namespace {

std::size_t edit_distance(std::string_view one, std::string_view other) {
    std::vector<std::size_t> row(other.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : one) {
        std::size_t diagonal = row[0]++;
        for (std::size_t index = 1; index < row.size(); ++index) {
            const std::size_t replaced = diagonal + (letter == other[index - 1] ? 0 : 1);
            diagonal = std::exchange(row[index], std::min({replaced, row[index] + 1, row[index - 1] + 1}));
        }
    }
    return row.back();
}

[[noreturn]] void reject_unknown(const std::string& typed) {
    std::string name = lower_case(typed.substr(std::min(typed.find_first_not_of('-'), typed.size()), 64));
    std::ranges::replace(name, '_', '-');
    const auto distance = [&](const OptionInfo& option) { return edit_distance(name, option.name); };
    const OptionInfo& nearest = *std::ranges::min_element(option_table(), {}, distance);
    const bool is_near = name.size() > 2 && distance(nearest) <= std::max<std::size_t>(name.size() / 3, 2);
    reject_input("unknown option {}; {} dlaunch --help. Options for your program go after its name", quote(typed),
                 is_near ? fmt::format("did you mean --{}? See", nearest.name) : "see");
}

/// torchrun knows two spellings of each name, so a prefix is unique to it only from the first dash on.
bool is_unique_to_torchrun(const OptionInfo& option, std::string_view prefix) {
    const auto rivals = std::ranges::count_if(
        option_table(), [&](const OptionInfo& other) { return other.torchrun && other.name.starts_with(prefix); });
    return option.torchrun && rivals == 1 && (contains(prefix, "-") || !contains(option.name, "-"));
}

const OptionInfo& find_by_name(std::string name) {
    const std::string typed = "--" + name;
    std::ranges::replace(name, '_', '-');
    const auto table = option_table();
    if (const auto exact = std::ranges::find(table, name, &OptionInfo::name); exact != table.end()) return *exact;

    const OptionInfo* found = nullptr;
    std::vector<std::string> matches;
    for (const OptionInfo& option : table) {
        if (name.empty() || !option.name.starts_with(name)) continue;
        if (is_unique_to_torchrun(option, name)) return option;
        found = &option;
        matches.push_back(fmt::format("--{}", option.name));
    }
    if (matches.size() > 1) reject_input("{} could be {}; spell it out", quote(typed), join(matches, " or "));
    if (found == nullptr) reject_unknown(typed);
    return *found;
}

const OptionInfo& find_by_letter(const std::string& word) {
    const auto table = option_table();
    const auto found = std::ranges::find(table, word[1], &OptionInfo::letter);
    if (found == table.end() || (found->value.empty() && word.size() > 2))
        reject_unknown(word.substr(0, word.find('=')));
    return *found;
}

/// Removes one option, with its value, from the front of `rest`.
void read_option(std::span<const std::string>& rest, CommandLine& line) {
    const std::string& word = rest.front();
    rest = rest.subspan(1);

    const bool is_long = word.starts_with("--");
    const std::size_t equals = word.find('=');
    const std::string name = is_long ? word.substr(0, equals).substr(2) : "";
    const OptionInfo& option = is_long ? find_by_name(name) : find_by_letter(word);
    Setting setting{"1", fmt::format("--{}", option.name)};
    if (is_long && equals != std::string::npos) {
        setting.value = word.substr(equals + 1);
    } else if (!is_long && word.size() > 2) {
        setting.value = word.substr(word[2] == '=' ? 3 : 2);
    } else if (!option.value.empty()) {
        // An unset shell variable leaves the next option where the value should be.
        const bool swallows_option = !rest.empty() && rest.front().starts_with("--") && option.name != "launcher-arg";
        if (rest.empty() || swallows_option) reject_input("{} needs a value: {}", setting.origin, option.value);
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

bool has_pet_variable(const OptionInfo& option) {
    return option.torchrun && option.name != "logs-specs" && option.name != "numa-binding";
}

void read_variables(const Environment& environment, CommandLine& line) {
    for (const OptionInfo& option : option_table()) {
        // DLAUNCH_VERSION is what a Dockerfile or a module file would call the version that it installs.
        if (option.name == "version" || option.name == "help" || option.name == "print-completion") continue;
        for (const std::string_view prefix : {"DLAUNCH_", "PET_"}) {
            if (line.settings.contains(option.name) || (prefix == "PET_" && !has_pet_variable(option))) break;
            const std::string variable = fmt::format("{}{}", prefix, upper_snake(option.name));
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
