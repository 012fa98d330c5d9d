#include "launcher/options/torchrun_grammar.hpp"

#include <algorithm>
#include <cctype>
#include <optional>
#include <utility>

#include "common/failure.hpp"
#include "launcher/options/foreign_flags.hpp"
#include "launcher/options/mpirun_flags.hpp"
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
    // -rdzv-id and -nnodes are long names with one dash. Only the value of -x can begin with a letter.
    if (has_value && option->name != "env" && std::isalpha(static_cast<unsigned char>(word[2])) != 0)
        reject_unknown_option(flag, options);
    return {&*option, has_value ? std::optional{word.substr(equals == 2 ? 3 : 2)} : std::nullopt};
}

/// Whether the next word can be the option's value. An unset shell variable leaves the next option in its place.
bool has_value_next(const DeclaredOption& option, std::span<const std::string> rest) {
    return !rest.empty() && (!rest.front().starts_with("--") || option.name == "launcher-arg");
}

std::string take_word(std::span<const std::string>& rest) { return std::exchange(rest, rest.subspan(1)).front(); }

/// Spells out one of our options, with its value from the word or from `rest`. Returns it if it has no value.
const DeclaredOption* add_own_option(const std::string& word, std::span<const std::string>& rest,
                                     std::span<const DeclaredOption> options, SpelledOut& spelled) {
    auto [option, value] = read_option_word(word, options);
    if (auto warning = warn_of_misleading_abbreviation(word.substr(0, word.find('='))))
        spelled.warnings.push_back(std::move(*warning));
    if (!value && !option->value_name.empty()) {
        if (!has_value_next(*option, rest)) reject_input("--{} needs a value: {}", option->name, option->value_name);
        value = take_word(rest);
    }
    // CLI11 takes `--name=` for `--name`, so an empty value must be a word of its own.
    spelled.option_words.push_back("--" + option->name + (value && !value->empty() ? '=' + *value : ""));
    if (value == "") spelled.option_words.emplace_back();
    return value ? nullptr : option;
}

/// With two dashes, our own options and their abbreviations come first.
bool belongs_to_mpirun(const std::string& flag, std::span<const DeclaredOption> options) {
    return is_mpirun_flag(flag) && (!flag.starts_with("--") || match_long_option(flag, options) == nullptr);
}

void add_translation(const Translation& translation, SpelledOut& spelled) {
    for (const auto& [name, value] : translation.options)
        spelled.option_words.push_back(fmt::format("--{}={}", name, value));
    extend(spelled.warnings, translation.warnings);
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
    SpelledOut spelled;
    MpirunReader mpirun;
    const DeclaredOption* bare_switch = nullptr;
    bool has_long_np = false;
    while (!arguments.empty() && arguments.front().size() > 1 && arguments.front().starts_with('-')) {
        const std::string word = take_word(arguments);
        const std::string flag = word.substr(0, word.find('='));
        spelled.program_set_apart = word == "--";
        if (spelled.program_set_apart) break;
        has_long_np |= flag == "--np";
        if (belongs_to_mpirun(flag, options)) {
            add_translation(mpirun.read(word, arguments), spelled);
            bare_switch = nullptr;
        } else {
            bare_switch = add_own_option(word, arguments, options, spelled);
        }
    }
    add_translation(mpirun.finish(), spelled);
    spelled.has_mpirun_flag = !mpirun.first_flag().empty();
    if (has_long_np && spelled.has_mpirun_flag) {
        reject_input(
            "--np is short for --nproc-per-node here, which is seldom meant beside mpirun's {}; write -np for the "
            "ranks of the job, or -N for those of a node",
            mpirun.first_flag());
    }
    spelled.program.assign(arguments.begin(), arguments.end());
    if (spelled.program_set_apart) return spelled;

    mpirun.refuse_several_programs(arguments);
    // `true` and `false` are programs too, which would end at once and say nothing.
    if (bare_switch != nullptr && arguments.size() > 1 && (arguments[0] == "true" || arguments[0] == "false")) {
        spelled.warnings.push_back(
            fmt::format("`{1}` is taken for the program; as the value of a switch, write --{0}={1}", bare_switch->name,
                        arguments[0]));
    }
    return spelled;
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
