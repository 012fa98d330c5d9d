#pragma once

// What every program does around CLI11. Only the declarations are here, since CLI11 is slow to compile.

#include <optional>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name.
class App;
class Option;
}  // namespace CLI

namespace dlaunch {

/// Parses the words after the program's name. If the program is to end instead of run, this prints the help,
/// the version or the error, and returns the exit code.
[[nodiscard]] std::optional<int> parse_arguments(CLI::App& app, std::vector<std::string> arguments);

/// Makes `parse_arguments` throw an error as a Failure, and not print it in CLI11's own form.
void throw_on_bad_arguments(CLI::App& app);

/// Makes an option refuse an empty value. That is nearly always an unset shell variable, and must not stand for
/// a default such as "no keys".
CLI::Option* not_empty(CLI::Option* option);

/// Lets an option's number of bytes have a unit, as in 64MiB.
CLI::Option* with_size_unit(CLI::Option* option);

}  // namespace dlaunch
