#include "agent/plan/setup_transcript.hpp"

#include <algorithm>
#include <span>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t kept_output_bytes = 4096;
constexpr std::size_t most_output_lines = 12;
/// How the script's own functions and variables begin.
constexpr std::string_view script_prefix = "__dlaunch_";

/// As a terminal would leave it, and without the number that bash gives the line, which counts those of our script.
std::string_view tidy_output_line(std::string_view line) {
    while (line.ends_with('\r')) line.remove_suffix(1);
    line.remove_prefix(line.rfind('\r') + 1);
    const std::size_t number =
        line.starts_with(SetupTranscript::shell_name) ? line.find(": line ") : std::string_view::npos;
    const std::size_t end = number == std::string_view::npos ? std::string_view::npos : line.find(": ", number + 1);
    return end == std::string_view::npos ? line : line.substr(end + 2);
}

}  // namespace

std::size_t SetupTranscript::read_records(std::string_view bytes) {
    std::size_t used = 0;
    for (std::size_t end = 0; (end = bytes.find('\0', used)) != std::string_view::npos; used = end + 1)
        read_record(bytes.substr(used, end - used));
    return used;
}

void SetupTranscript::read_record(std::string_view record) {
    if (variables_ == Variables::coming) {
        if (record.empty()) variables_ = Variables::whole;
        // `set -a` exports the script's own too.
        if (!record.starts_with(script_prefix) && !record.starts_with(fmt::format("BASH_FUNC_{}", script_prefix)))
            assignments_.emplace_back(record);
        return;
    }
    if (record.empty()) return;
    const std::string_view rest = record.substr(1);
    switch (record.front()) {
        case 'C':
            command_ = contains(rest, script_prefix) ? "" : rest;
            break;
        case 'L':
            changed_limits_ = true;
            break;
        case 'D':
            command_.clear();
            directory_ = rest;
            break;
        case 'E':
            variables_ = Variables::coming;
            break;
        case 'X':
            exit_code_ = static_cast<int>(parse_integer(rest).value_or(1));
            break;
        default:
            break;
    }
}

void SetupTranscript::add_output(std::string_view bytes) {
    output_ += bytes;
    output_.erase(0, output_.size() - std::min(output_.size(), kept_output_bytes));
}

std::optional<Verdict> SetupTranscript::failure() const {
    if (exit_code_ == 0 && variables_ == Variables::whole) return std::nullopt;
    const std::string culprit = command_.empty() ? "it" : quote(command_);
    std::string how = "its shell could not start, or was killed";
    if (exit_code_ == 0) {
        how =
            fmt::format("{} ended the shell, and so left no variables for the ranks; leave out exit and exec", culprit);
    } else if (exit_code_) {
        how = fmt::format("{} ended with code {}; try it in bash there", culprit, *exit_code_);
    }
    return Verdict{exit_code::cannot_run, fmt::format("--setup failed on {}: {}{}", this_host(), how, quoted_output())};
}

std::string SetupTranscript::describe_progress() const {
    return command_.empty() ? "--setup" : fmt::format("--setup, at {}", quote(command_));
}

std::string SetupTranscript::quoted_output() const {
    std::vector<std::string> lines = split(output_, '\n');
    std::erase_if(lines, [](const std::string& line) { return trim(line).empty(); });
    std::string text;
    for (const std::string& line : std::span{lines}.last(std::min(lines.size(), most_output_lines)))
        text += "\n  | " + printable(tidy_output_line(line), 300);
    return text;
}

}  // namespace dlaunch
