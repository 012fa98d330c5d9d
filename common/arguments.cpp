#include "common/arguments.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "common/failure.hpp"

namespace dlaunch {

std::optional<int> parse_arguments(CLI::App& app, std::vector<std::string> arguments) {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    try {
        app.parse(std::move(arguments));
    } catch (const CLI::ParseError& error) {
        if (error.get_exit_code() == 0) return app.exit(error);
        // CLI11 quotes the user's words raw.
        app.exit(CLI::Error{error.get_name(), printable(error.what(), 400), error.get_exit_code()});
        return exit_code::bad_input;
    }
    return std::nullopt;
}

void throw_on_bad_arguments(CLI::App& app) {
    app.failure_message([name = app.get_name()](const CLI::App*, const CLI::Error& error) -> std::string {
        reject_input("{}; see {} --help", error.what(), name);
    });
}

CLI::Option* not_empty(CLI::Option* option) {
    return option->check([](const std::string& given) { return given.empty() ? "it is empty" : ""; });
}

CLI::Option* with_size_unit(CLI::Option* option) { return option->transform(CLI::AsSizeValue{false}.description("")); }

}  // namespace dlaunch
