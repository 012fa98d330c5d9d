#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

#include "common/text.hpp"

namespace dlaunch {

/// The exit codes that are dlaunch's own; docs/options.md lists them all.
namespace exit_code {
inline constexpr int bad_input = 2;
inline constexpr int deadline = 124;
inline constexpr int cannot_run = 125;
inline constexpr int not_executable = 126;
inline constexpr int not_found = 127;
constexpr int of_signal(int signal) { return 128 + signal; }
}  // namespace exit_code

/// Ends set-up with a message for the user and the code to exit with.
class Failure : public std::runtime_error {
public:
    Failure(int code, const std::string& message) : std::runtime_error{message}, code_{code} {}
    [[nodiscard]] int code() const { return code_; }

private:
    int code_;
};

template <class... Values>
[[noreturn]] void reject_input(fmt::format_string<Values...> message, Values&&... values) {
    throw Failure{exit_code::bad_input, fmt::format(message, std::forward<Values>(values)...)};
}

/// This machine's name, which every error gives.
[[nodiscard]] const std::string& this_host();

[[nodiscard]] inline std::string error_text(int error) { return std::generic_category().message(error); }

/// Reports the system call that has just failed, as "cannot OPERATION: CAUSE".
template <class... Values>
[[noreturn]] void throw_errno(fmt::format_string<Values...> operation, Values&&... values) {
    const int cause = errno;  // Building the message may overwrite errno.
    throw Failure{
        exit_code::cannot_run,
        fmt::format("cannot {}: {}", fmt::format(operation, std::forward<Values>(values)...), error_text(cause))};
}

}  // namespace dlaunch
