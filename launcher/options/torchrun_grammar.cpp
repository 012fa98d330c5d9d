#include "launcher/options/torchrun_grammar.hpp"

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "common/failure.hpp"
#include "launcher/options/foreign_flags.hpp"
#include "launcher/options/option_names.hpp"

namespace dlaunch {
namespace {

/// An option as one word names it, with the value that the word holds: --env=A, -xA or -x=A.
struct OptionWord {
    const DeclaredOption* option;
    std::optional<std::string> value;
};

OptionWord read_option_word(const std::string& word, std::span<const DeclaredOption> options) {
    const std::size_t equals = word.find('=');
    const std::string flag = word.substr(0, equals);
    if (word.starts_with("--")) {
        const DeclaredOption& option = find_long_option(flag, options);
        return {&option, equals == std::string::npos ? std::nullopt : std::optional{word.substr(equals + 1)}};
    }
    const auto option = std::ranges::find(options, word[1], &DeclaredOption::letter);
    const bool has_value = word.size() > 2;
    if (option == options.end() || (has_value && option->value_name.empty())) reject_unknown_option(flag, options);
    // -tag-output and -rdzv-id are long names with one dash. Only the value of -x can begin with a letter.
    if (has_value && option->name != "env" && std::isalpha(static_cast<unsigned char>(word[2])) != 0)
        reject_unknown_option(flag, options);
    return {&*option, has_value ? std::optional{word.substr(equals == 2 ? 3 : 2)} : std::nullopt};
}

/// Whether the next word can be the option's value. An unset shell variable leaves the next option in its place.
bool has_value_next(const DeclaredOption& option, std::span<const std::string> rest) {
    return !rest.empty() && (!rest.front().starts_with("--") || option.name == "launcher-arg");
}

std::string variable_name(std::string prefix, std::string_view option) {
    for (const char letter : option) prefix += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
    return prefix;
}

/// The variables that set an option, the stronger first.
std::vector<std::string> variables_of(std::string_view option) {
    // DLAUNCH_VERSION is what a Dockerfile or a module file would call the version that it installs.
    if (option == "version" || option == "help" || option == "print-completion") return {};
    std::vector variables{variable_name("DLAUNCH_", option)};
    if (is_torchrun_option(option) && option != "logs-specs" && option != "numa-binding")
        variables.push_back(variable_name("PET_", option));
    return variables;
}

}  // namespace

SpelledOut spell_out(std::span<const std::string> arguments, std::span<const DeclaredOption> options) {
    const auto take_word = [&] { return std::exchange(arguments, arguments.subspan(1)).front(); };
    std::vector<std::string> option_words;
    std::vector<std::string> warnings;
    const DeclaredOption* bare_switch = nullptr;
    while (!arguments.empty() && arguments.front().size() > 1 && arguments.front().starts_with('-')) {
        const std::string word = take_word();
        if (word == "--") return {std::move(option_words), {arguments.begin(), arguments.end()}, true, warnings};
        auto [option, value] = read_option_word(word, options);
        if (auto warning = warn_of_misleading_abbreviation(word.substr(0, word.find('='))))
            warnings.push_back(std::move(*warning));
        if (!value && !option->value_name.empty()) {
            if (!has_value_next(*option, arguments))
                reject_input("--{} needs a value: {}", option->name, option->value_name);
            value = take_word();
        }
        bare_switch = value ? nullptr : option;
        // CLI11 takes `--name=` for `--name`, so an empty value must be a word of its own.
        option_words.push_back("--" + option->name + (value && !value->empty() ? '=' + *value : ""));
        if (value == "") option_words.emplace_back();
    }
    // `true` and `false` are programs too, which would end at once and say nothing.
    if (bare_switch != nullptr && arguments.size() > 1 && (arguments[0] == "true" || arguments[0] == "false")) {
        warnings.push_back(fmt::format("`{1}` is taken for the program; as the value of a switch, write --{0}={1}",
                                       bare_switch->name, arguments[0]));
    }
    return {std::move(option_words), {arguments.begin(), arguments.end()}, false, warnings};
}

void add_settings_from_variables(std::span<const DeclaredOption> options, const Environment& environment,
                                 Settings& settings) {
    for (const DeclaredOption& option : options) {
        for (const std::string& variable : variables_of(option.name)) {
            if (const auto value = lookup(environment, variable))
                settings.try_emplace(option.name, std::vector<Setting>{{*value, variable}});
        }
    }
}

}  // namespace dlaunch
