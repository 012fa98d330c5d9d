#include "rendezvousd/service/logging.hpp"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>

#include "common/os/environment.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

struct Log {
    LogFormat format = LogFormat::text;
    spdlog::logger logger{"rendezvousd", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

Log& the_log() {
    static Log instance;
    return instance;
}

bool goes_to_journal() {
    struct stat status{};
    return ::fstat(STDERR_FILENO, &status) == 0 &&
           lookup(current_environment(), "JOURNAL_STREAM") == fmt::format("{}:{}", status.st_dev, status.st_ino);
}

}  // namespace

void set_log_format(LogFormat format) {
    if (format == LogFormat::automatic) format = goes_to_journal() ? LogFormat::journal : LogFormat::text;
    Log& own = the_log();
    own.format = format;
    if (format == LogFormat::json) {
        own.logger.set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%v"})",
                               spdlog::pattern_time_type::utc);
    } else {
        own.logger.set_pattern(format == LogFormat::journal ? "%v" : "%Y-%m-%dT%H:%M:%S.%e %n %l: %v");
    }
}

void log(LogLevel level, const std::string& text) {
    constexpr std::array levels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
    constexpr std::array priorities{"<6>", "<4>", "<3>"};
    const auto index = static_cast<std::size_t>(level);
    Log& own = the_log();
    std::string line = own.format == LogFormat::journal ? priorities.at(index) : "";
    // Printable text is UTF-8 with no control characters, so JSON has only these two to escape.
    for (const char letter : printable(text, 4000)) {
        if (own.format == LogFormat::json && (letter == '"' || letter == '\\')) line += '\\';
        line += letter;
    }
    own.logger.log(levels.at(index), spdlog::string_view_t{line});
}

}  // namespace dlaunch
