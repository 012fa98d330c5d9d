#pragma once

#include <cerrno>
#include <functional>
#include <stdexcept>
#include <string>
#include <system_error>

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

template <class... Parts>
[[noreturn]] void reject_input(const Parts&... parts) {
    throw Failure{exit_code::bad_input, cat(parts...)};
}

/// This machine's name, which every error gives.
[[nodiscard]] const std::string& this_host();

[[nodiscard]] inline std::string error_text(int error) { return std::generic_category().message(error); }

/// Reports the system call that has just failed. The parts name the operation and its object.
template <class... Parts>
[[noreturn]] void throw_errno(const Parts&... parts) {
    const int cause = errno;  // Building the message may overwrite errno.
    throw Failure{exit_code::cannot_run, cat("cannot ", parts..., ": ", error_text(cause))};
}

/// For the top of a process: prints an exception that gets this far, and returns the code to exit with.
int run_reporting_failure(std::string_view program, const std::function<int()>& body) noexcept;

}  // namespace dlaunch
