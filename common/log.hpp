#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace spdlog {
class logger;
}

namespace dlaunch {

/// The lines that a program says of itself, each of which begins with its name.
class Log {
public:
    /// Writes to standard error, and so may block. Code on an event loop uses the other constructor.
    explicit Log(std::string program);
    /// `write` gets whole lines.
    Log(std::string program, std::function<void(std::string_view)> write);

    /// The text may have several lines.
    void say(std::string_view text) const;
    void warn(std::string_view text) const;

private:
    std::shared_ptr<spdlog::logger> logger_;
};

/// For the top of a process: prints an exception that gets this far, and returns the code to exit with.
int run_reporting_failure(std::string_view program, const std::function<int()>& body) noexcept;

}  // namespace dlaunch
