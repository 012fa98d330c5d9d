#include "launcher/options/job_file.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "common/failure.hpp"
#include "launcher/options/option_names.hpp"
#include "launcher/options/setting_reader.hpp"
#include "launcher/options/shell_words.hpp"
#include "launcher/options/toml_entries.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_job_file_bytes = 1U << 20U;
constexpr std::size_t most_roles = 64;
constexpr std::size_t longest_role_name = 64;

constexpr auto repeatable_options =
    std::to_array<std::string_view>({"env", "env-file", "setup", "launcher-arg", "store-allow"});
/// Those whose one value is a list with commas, beside the ones that the help calls LIST.
constexpr auto comma_lists = std::to_array<std::string_view>({"preload", "no-restart-on", "daemon", "rdzv-conf"});
constexpr auto typed_only =
    std::to_array<std::string_view>({"job", "help", "version", "print-completion", "python-call"});
constexpr auto job_wide_options = std::to_array<std::string_view>(
    {"max-restarts", "report", "detach", "dry-run", "launcher", "standalone", "sync", "rdzv-id", "network",
     "stop-with-parent", "signals-to-handle", "warn-before", "requeue"});
/// Options that give different answers to one question.
constexpr auto rival_options = std::to_array<std::array<std::string_view, 3>>({
    {"hosts", "hostfile"},
    {"include", "exclude"},
    {"module", "no-python", "run-path"},
    {"nproc-per-node", "per-node"},
    {"gpu-bind", "virtual-local-rank"},
    {"verbose", "quiet"},
});

bool is_listed(std::span<const std::string_view> names, std::string_view name) {
    return std::ranges::count(names, name) > 0;
}

std::string with_dashes(std::string key) {
    std::ranges::replace(key, '_', '-');
    return key;
}

std::vector<std::string> texts_of(const std::vector<TomlWord>& words) {
    std::vector<std::string> texts(words.size());
    std::ranges::transform(words, texts.begin(), &TomlWord::text);
    return texts;
}

/// As `split_shell_words` reads it back.
std::string as_shell_word(std::string_view word) {
    std::string quoted = "'";
    for (const char letter : word) quoted += letter == '\'' ? std::string{R"('\'')"} : std::string{letter};
    return quoted + '\'';
}

class JobFileReader {
public:
    JobFileReader(std::string_view file, std::span<const DeclaredOption> options, std::string_view home)
        : file_{file}, options_{options}, home_{home} {}

    void read(const TomlEntry& entry) {
        const std::span<const TomlWord> key = entry.key;
        refuse_repetition(entry);
        if (key.front().text != "roles") {
            read_key(entry, key, top_);
        } else if (key.size() > 2) {
            read_key(entry, key.subspan(2), role_named(key[1]));
        } else if (entry.shape != TomlEntry::Shape::table) {
            fail(key.back(), "each role is a table; write [roles.NAME], and its command = ... below that");
        } else if (key.size() == 2) {
            role_named(key[1]);
        }
    }

    JobFile finish() && {
        for (RoleLine& role : roles_) {
            if (role.program.empty()) role.program = top_.program;
            if (role.program.empty())
                reject_input(R"({}: role {} has no command; add command = ["PROGRAM", "ARG"])", role.origin, role.name);
        }
        if (!roles_.empty() && std::ranges::all_of(roles_, &RoleLine::service)) {
            reject_input("{}: every role is a service, so nothing would end the job; leave `service` out of one",
                         roles_.back().origin);
        }
        return {std::move(top_.settings), std::move(top_.program), std::move(roles_)};
    }

private:
    [[nodiscard]] std::string place_of(const TomlWord& word) const { return fmt::format("{}:{}", file_, word.line); }

    [[noreturn]] void fail(const TomlWord& word, std::string_view what) const {
        reject_input("{}: {}", place_of(word), what);
    }

    void refuse_repetition(const TomlEntry& entry) {
        std::vector<std::string> parts = texts_of(entry.key);
        const std::size_t option = parts.front() == "roles" ? 2 : 0;
        if (option < parts.size()) parts[option] = with_dashes(parts[option]);
        const auto [first, is_new] = first_lines_.emplace(parts, entry.key.back().line);
        if (!is_new) {
            fail(entry.key.back(),
                 fmt::format("{} is given twice, first on line {}; keep one{}", quote(join(parts, ".")), first->second,
                             adds_up(parts.back()) ? ", with an array of the values" : ""));
        }
    }

    RoleLine& role_named(const TomlWord& name) {
        const auto known = std::ranges::find(roles_, name.text, &RoleLine::name);
        if (known != roles_.end()) return *known;
        const auto is_plain = [](unsigned char letter) {
            return std::isalnum(letter) || letter == '-' || letter == '_';
        };
        if (name.text.empty() || name.text.size() > longest_role_name || !std::ranges::all_of(name.text, is_plain)) {
            fail(name, fmt::format("a role's name has 1 to {} letters, digits, dashes or underscores, unlike {}",
                                   longest_role_name, quote(name.text)));
        }
        for (const RoleLine& other : roles_) {
            if (name_in_variables(other.name) == name_in_variables(name.text))
                fail(name,
                     fmt::format("roles {} and {} would have the same variables; rename one", other.name, name.text));
        }
        if (roles_.size() == most_roles) fail(name, fmt::format("a job has at most {} roles", most_roles));
        return roles_.emplace_back(RoleLine{name.text, place_of(name)});
    }

    /// `key` is the entry's, within the section.
    void read_key(const TomlEntry& entry, std::span<const TomlWord> key, RoleLine& section) {
        const TomlWord& word = key.front();
        const std::string name = with_dashes(word.text);
        const bool is_table = key.size() > 1 || entry.shape == TomlEntry::Shape::table;
        const std::string origin = fmt::format("{}: {}", place_of(key.back()), printable(word.text));
        if (is_table && name == "env") {
            read_variable(entry, key, origin, section.settings);
        } else if (is_table) {
            reject_table(word, section);
        } else if (name == "command") {
            section.program = read_command(entry, origin);
        } else if (name == "service") {
            if (section.name.empty()) fail(word, "service is for a role; put it below that role's [roles.NAME]");
            if (entry.shape != TomlEntry::Shape::single || !entry.values.front().is_boolean)
                fail(word, "service takes true or false, without quotes");
            section.service = entry.values.front().text == "true";
        } else {
            const DeclaredOption& option = find_option(word, section);
            for (std::string& value : values_for(option, entry, origin))
                section.settings[option.name].push_back({std::move(value), origin});
        }
    }

    [[noreturn]] void reject_table(const TomlWord& word, const RoleLine& section) const {
        const std::string name = printable(word.text);
        const bool is_option = std::ranges::count(options_, with_dashes(word.text), &DeclaredOption::name) > 0;
        if (find_similar_name(word.text, {"roles"}) && section.name.empty())
            fail(word, fmt::format("unknown table {}; did you mean [roles.NAME]?", quote(name)));
        if (is_option || word.text == "command") fail(word, name + " takes a value, and is not a table");
        if (!section.name.empty())
            fail(word, fmt::format("unknown table {}; the only table in a role is env", quote(name)));
        fail(word, fmt::format("unknown table {}; for a role, write [roles.{}]. Options go above the first table",
                               quote(name), name));
    }

    [[nodiscard]] const DeclaredOption& find_option(const TomlWord& word, const RoleLine& section) const {
        const std::string name = with_dashes(word.text);
        if (is_listed(typed_only, name)) fail(word, fmt::format("--{} works only on the command line", name));
        if (!section.name.empty() && is_listed(job_wide_options, name)) {
            fail(word, fmt::format("{} is for the whole job, and not for role {}; move it above the first table", name,
                                   section.name));
        }
        const auto option = std::ranges::find(options_, name, &DeclaredOption::name);
        if (option != options_.end()) return *option;
        const auto nearest = find_nearest_key(name.substr(std::min(name.find_first_not_of('-'), name.size())));
        fail(word, fmt::format("unknown key {}{}; {}", quote(word.text),
                               section.name.empty() ? "" : " in role " + section.name,
                               nearest ? fmt::format("did you mean {}?", *nearest)
                                       : "the keys are command, service and the long options of dlaunch --help"));
    }

    [[nodiscard]] std::optional<std::string> find_nearest_key(const std::string& name) const {
        if (name == "cmd" || name == "args" || name == "program" || name == "script") return "command";
        if (name == "n" || name == "np") return "nproc-per-node";
        if (name == "gpus") return "nproc-per-node or gpus-per-rank";
        std::vector<std::string> names{"command", "service"};
        for (const DeclaredOption& option : options_) {
            if (name.size() == 1 && name.front() == option.letter) return option.name;
            if (!is_listed(typed_only, option.name)) names.push_back(option.name);
        }
        const auto longer =
            std::ranges::find_if(names, [&](const std::string& each) { return each.starts_with(name + '-'); });
        return longer != names.end() ? *longer : find_similar_name(name, names);
    }

    void read_variable(const TomlEntry& entry, std::span<const TomlWord> key, const std::string& origin,
                       Settings& settings) const {
        if (key.size() == 1) return;
        if (key.size() > 2 || entry.shape != TomlEntry::Shape::single || contains(key[1].text, "="))
            fail(key[1], fmt::format(R"({} in env must be a variable, as in NAME = "VALUE")", quote(key[1].text)));
        settings["env"].push_back({fmt::format("{}={}", key[1].text, entry.values.front().text), origin});
    }

    [[nodiscard]] std::vector<std::string> read_command(const TomlEntry& entry, const std::string& origin) const {
        std::vector<std::string> words = texts_of(entry.values);
        if (entry.shape == TomlEntry::Shape::single) words = split_command({words.front(), origin});
        if (words.empty() || words.front().empty()) reject_input("{} names no program", origin);
        if (words.front().starts_with('-')) {
            reject_input("{} begins with {}, and not with a program; dlaunch's options are keys, as in module = true",
                         origin, quote(words.front()));
        }
        return words;
    }

    [[nodiscard]] std::vector<std::string> split_command(const Setting& command) const {
        auto [words, shell_syntax] = split_shell_words(command);
        if (!shell_syntax.empty()) {
            reject_input(R"({} has a {}, but no shell reads it; write %{{NAME}} for one of dlaunch's variables, or )"
                         R"(["sh", "-c", "..."] for a shell)",
                         command.origin, shell_syntax);
        }
        constexpr std::string_view tilde = "%{HOME}";
        for (std::string& word : words) {
            if (word.starts_with(tilde)) word.replace(0, tilde.size(), home_);
        }
        return words;
    }

    /// As they would be typed, each after the option's flag.
    static std::vector<std::string> values_for(const DeclaredOption& option, const TomlEntry& entry,
                                               const std::string& origin) {
        std::vector<std::string> values;
        for (const TomlWord& value : entry.values) {
            // Or `log-dir = true` would name a folder.
            if (value.is_boolean && !option.value_name.empty())
                reject_input("{} takes {}, and is not a switch", origin, option.value_name);
            values.push_back(value.text);
        }
        if (entry.shape == TomlEntry::Shape::single || adds_up(option.name)) return values;
        if (option.name == "wrap") {
            std::ranges::transform(values, values.begin(), as_shell_word);
            return {join(values, " ")};
        }
        if (option.value_name != "LIST" && !is_listed(comma_lists, option.name))
            reject_input("{} takes one value, and not an array", origin);
        if (values.empty()) reject_input("{} is an empty array; leave it out", origin);
        return {join(values, option.name == "include" || option.name == "exclude" ? "@" : ",")};
    }

    std::string_view file_;
    std::span<const DeclaredOption> options_;
    std::string_view home_;
    /// What stands above the first table. It has no name.
    RoleLine top_;
    std::vector<RoleLine> roles_;
    std::map<std::vector<std::string>, int> first_lines_;
};

}  // namespace

JobFile parse_job_file(std::string_view text, std::string_view file, std::span<const DeclaredOption> options,
                       std::string_view home) {
    const std::string name = printable(file, 1000);
    if (text.size() > most_job_file_bytes)
        reject_input("{} is larger than the {} MiB of a job file; check the path", name, most_job_file_bytes >> 20U);
    JobFileReader reader{name, options, home};
    for (const TomlEntry& entry : read_toml(text, name)) reader.read(entry);
    return std::move(reader).finish();
}

Settings overlay(Settings weaker, const Settings& stronger) {
    const auto is_switched_off = [](const std::vector<Setting>& given) {
        return parse_switch(given.back().value) == false;
    };
    for (const auto& [name, given] : stronger) {
        for (const auto& rivals : rival_options) {
            if (!is_listed(rivals, name) || is_switched_off(given)) continue;
            std::erase_if(weaker, [&](const auto& setting) { return is_listed(rivals, setting.first); });
        }
    }
    for (const auto& [name, given] : stronger) {
        std::vector<Setting>& values = weaker[name];
        if (!adds_up(name)) values.clear();
        values.insert(values.end(), given.begin(), given.end());
    }
    return weaker;
}

bool adds_up(std::string_view option) { return is_listed(repeatable_options, option); }

std::string name_in_variables(std::string_view role) {
    std::string name;
    for (const char letter : role) name += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
    return name;
}

}  // namespace dlaunch
