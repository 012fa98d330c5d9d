#include "common/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/sink.h>

#include <cstdio>
#include <new>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// Puts the logger's name before each line of a message, and escapes whatever the line has quoted raw from a user, a
/// host or a peer. spdlog's own formatter would load the time zone.
class NamedLinesSink final : public spdlog::sinks::sink {
public:
    explicit NamedLinesSink(std::function<void(std::string_view)> write) : write_{std::move(write)} {}

    void log(const spdlog::details::log_msg& message) override {
        const std::string prefix =
            fmt::format("{}: {}", message.logger_name, message.level == spdlog::level::warn ? "warning: " : "");
        std::vector<std::string> lines = split({message.payload.data(), message.payload.size()}, '\n');
        for (std::string& line : lines) line = printable(line, SIZE_MAX);
        write_(prefix_lines(prefix, join(lines, "\n")));
    }
    void flush() override {}
    void set_pattern(const std::string& /*pattern*/) override {}
    void set_formatter(std::unique_ptr<spdlog::formatter> /*formatter*/) override {}

private:
    std::function<void(std::string_view)> write_;
};

}  // namespace

Log::Log(std::string program)
    : Log{std::move(program),
          [](std::string_view lines) { static_cast<void>(std::fwrite(lines.data(), 1, lines.size(), stderr)); }} {}

Log::Log(std::string program, std::function<void(std::string_view)> write)
    : logger_{
          std::make_shared<spdlog::logger>(std::move(program), std::make_shared<NamedLinesSink>(std::move(write)))} {}

void Log::say(std::string_view text) const { logger_->log(spdlog::level::info, spdlog::string_view_t{text}); }

void Log::warn(std::string_view text) const { logger_->log(spdlog::level::warn, spdlog::string_view_t{text}); }

int run_reporting_failure(std::string_view program, const std::function<int()>& body) noexcept {
    try {
        return body();
    } catch (const std::bad_alloc&) {
        Log{std::string{program}}.say(
            fmt::format("ran out of memory on {}; raise `ulimit -v`, or ask for more memory", this_host()));
        return exit_code::cannot_run;
    } catch (const std::exception& error) {
        Log{std::string{program}}.say(error.what());
        const auto* failure = dynamic_cast<const Failure*>(&error);
        return failure != nullptr ? failure->code() : exit_code::cannot_run;
    }
}

}  // namespace dlaunch
