#include "launcher/options/extra_variables.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <string_view>

#include "agent/plan/exec_limits.hpp"
#include "launcher/hosts/text_file.hpp"

namespace dlaunch {
namespace {

/// The variables of --env-file and --env. Of those with one name, the last counts.
class ExtraVariables {
public:
    explicit ExtraVariables(const Environment& inherited) : inherited_{inherited} {}

    /// Takes NAME=VALUE, or the NAME of an inherited variable.
    void add(const Setting& setting) {
        const std::size_t equals = setting.value.find('=');
        const std::string name = setting.value.substr(0, equals);
        if (name.empty() || name.find_first_of(" \t") != std::string::npos) reject(setting, "NAME or NAME=VALUE");
        if (equals != std::string::npos) {
            set(name, std::string_view{setting.value}.substr(equals + 1), setting.origin);
        } else if (const auto inherited = inherited_.find(name); inherited != inherited_.end()) {
            set(name, inherited->second, setting.origin);
        } else {
            reject_input("{} names {}, which is not set; export it, or write {}=VALUE", setting.origin, quote(name),
                         printable(name));
        }
    }

    [[nodiscard]] std::vector<std::string> assignments() const { return to_assignments(variables_); }

private:
    void set(const std::string& name, std::string_view value, std::string_view origin) {
        if (const auto old = variables_.find(name); old != variables_.end())
            bytes_ -= exec_bytes(name.size() + 1 + old->second.size());
        bytes_ += exec_bytes(name.size() + 1 + value.size());
        if (bytes_ > most_exec_bytes) {
            reject_input(
                "{} takes the variables of --env-file and --env past {} MiB, more than Linux gives any program; have "
                "the program read such data from a file",
                origin, most_exec_bytes >> 20U);
        }
        variables_[name] = value;
    }

    const Environment& inherited_;
    Environment variables_;
    std::size_t bytes_ = 0;
};

bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }
bool is_quote(char letter) { return letter == '"' || letter == '\''; }

/// The position of the quote that closes the one at `open`, or npos.
std::size_t find_closing_quote(std::string_view text, std::size_t open) {
    for (std::size_t index = open + 1; index < text.size(); ++index) {
        if (text[index] == text[open]) return index;
        if (text[index] == '\\' && text[open] == '"') ++index;
    }
    return std::string_view::npos;
}

/// As in a shell, a comment begins with a # after a blank, outside quotes.
std::string_view without_comment(std::string_view text) {
    std::string unclosed;  // A lone quote, as in "don't", is searched for its mate only once.
    for (std::size_t index = 0; index < text.size(); ++index) {
        if (text[index] == '#' && index > 0 && is_blank(text[index - 1])) return text.substr(0, index);
        if (!is_quote(text[index]) || unclosed.find(text[index]) != std::string::npos) continue;
        if (const std::size_t close = find_closing_quote(text, index); close != std::string_view::npos) {
            index = close;
        } else {
            unclosed += text[index];
        }
    }
    return text;
}

/// Whether the value holds one of the marks, followed by text that passes the test.
template <class Test>
bool has_mark_before(std::string_view value, std::string_view marks, const Test& test) {
    for (std::size_t at = value.find_first_of(marks); at != std::string_view::npos;
         at = value.find_first_of(marks, at + 1)) {
        if (test(value.substr(at + 1))) return true;
    }
    return false;
}

/// Whether the text begins with NAME=, where the name is in capitals as those of variables usually are.
bool begins_with_assignment(std::string_view text) {
    const std::size_t end = text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
    return end != std::string_view::npos && text[end] == '=' && std::isupper(static_cast<unsigned char>(text[0])) != 0;
}

/// As in "A=1 B=2", or srun's "A=1,B=2".
bool holds_second_assignment(std::string_view value) { return has_mark_before(value, " \t,;", begins_with_assignment); }

constexpr std::string_view second_assignment = "takes all that follows as its value; give each variable by itself";

constexpr std::string_view appending = "is taken for a name, since += adds to nothing; write the whole value after =";

bool appends(std::string_view assignment) { return assignment.substr(0, assignment.find('=')).ends_with('+'); }

/// What a shell would have made of a value, and dlaunch does not. `enclosing` is the quote that was around it, or 0.
std::string_view find_shell_syntax(std::string_view value, char enclosing) {
    const auto begins_expansion = [](std::string_view rest) {
        return !rest.empty() &&
               (std::isalpha(static_cast<unsigned char>(rest.front())) != 0 || contains("_{(", rest.substr(0, 1)));
    };
    if (enclosing != '\'' && (has_mark_before(value, "$", begins_expansion) || contains(value, "`")))
        return "keeps its $ or ` as text, since nothing is expanded; write the value out, or let the shell expand it "
               "after -x. Single quotes drop this warning";
    if (enclosing != 0) {
        return value.find(enclosing) != std::string_view::npos
                   ? "keeps the quotes and backslashes inside its value; enclose it in quotes of the other kind"
                   : "";
    }
    if (value == "~" || value.starts_with("~/") || contains(value, ":~/"))
        return "keeps its ~ as text; write the folder out";
    if (holds_second_assignment(value)) return second_assignment;
    if (value.ends_with('\\') || value.ends_with(';'))
        return "keeps its last character, and ends with its line; remove that character, or quote the value";
    if (value.starts_with('"') || value.starts_with('\'') || value.starts_with("\u201c") || value.starts_with("\u2018"))
        return "keeps its quotes; only plain ones that enclose the whole value, on one line, are removed";
    return {};
}

struct FileLine {
    /// NAME=VALUE, or NAME.
    std::string assignment;
    /// Completes "NAME ...", if the value may not be what was meant.
    std::string_view doubt;
};

/// Shell scripts get reused as environment files, so `export`, comments and enclosing quotes are understood.
FileLine read_file_line(std::string_view line) {
    constexpr std::string_view keyword = "export";
    const bool exported = line.starts_with(keyword) && line.size() > keyword.size() && is_blank(line[keyword.size()]);
    if (exported) line = trim(line.substr(keyword.size()));
    const std::string_view comment = line.substr(without_comment(line).size());
    line = trim(line.substr(0, line.size() - comment.size()));
    const std::size_t equals = line.find('=');
    if (equals == std::string_view::npos) return {std::string{line}};

    std::string_view value = trim(line.substr(equals + 1));
    const bool enclosed = value.size() >= 2 && is_quote(value.front()) && value.front() == value.back();
    const char enclosing = enclosed ? value.front() : '\0';
    if (enclosed) value = value.substr(1, value.size() - 2);
    FileLine read{fmt::format("{}={}", trim(line.substr(0, equals)), value), find_shell_syntax(value, enclosing)};
    if (appends(read.assignment)) read.doubt = appending;
    if (!comment.empty() && (comment.size() == 1 || !is_blank(comment[1])))
        read.doubt = "ends before the #; quote the value to keep that part, or put a blank after the # of a comment";
    return read;
}

std::string name_in(std::string_view assignment) { return printable(assignment.substr(0, assignment.find('='))); }

/// Warns once for each kind of doubt. A warning never shows a value, which may be a secret.
void read_env_file(const std::string& file, ExtraVariables& extra, std::vector<std::string>& warnings) {
    struct Lines {
        std::string first;
        int count = 0;
    };
    std::map<std::string_view, Lines> doubts;
    const std::string text = read_text(file, "environment file");
    const std::string path = printable(file);
    int number = 1;
    for (std::string_view rest = text; !rest.empty(); ++number) {
        const std::string_view line = trim(take_line(rest));
        if (line.empty() || line.starts_with('#')) continue;
        const auto [assignment, doubt] = read_file_line(line);
        extra.add({assignment, fmt::format("{}:{}: a line", path, number)});
        if (!doubt.empty() && doubts[doubt].count++ == 0)
            doubts[doubt].first = fmt::format("{}:{}: {}", path, number, name_in(assignment));
    }
    for (const auto& [doubt, lines] : doubts) {
        warnings.push_back(fmt::format("{}{} {}", lines.first,
                                       lines.count > 1 ? fmt::format(", like {} more,", lines.count - 1) : "", doubt));
    }
}

}  // namespace

std::vector<std::string> read_extra_variables(const SettingReader& reader, const Environment& environment,
                                              std::vector<std::string>& warnings) {
    ExtraVariables extra{environment};
    for (const Setting& file : reader.all("env-file")) read_env_file(file.value, extra, warnings);
    for (const Setting& setting : reader.all("env")) {
        // mpirun goes on too, and the lines in READMEs name variables that many users lack.
        if (reader.is_mpiruns() && !contains(setting.value, "=") && !setting.value.empty() &&
            !environment.contains(setting.value)) {
            warnings.push_back(fmt::format("{} names {}, which is not set", setting.origin, quote(setting.value)));
            continue;
        }
        extra.add(setting);
        if (appends(setting.value))
            warnings.push_back(fmt::format("{} {} {}", setting.origin, name_in(setting.value), appending));
        if (holds_second_assignment(setting.value))
            warnings.push_back(fmt::format("{} {} {}", setting.origin, name_in(setting.value), second_assignment));
    }
    return extra.assignments();
}

}  // namespace dlaunch
