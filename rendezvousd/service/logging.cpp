#include "rendezvousd/service/logging.hpp"

#include <spdlog/async_logger.h>
#include <spdlog/details/null_mutex.h>
#include <spdlog/details/thread_pool.h>
#include <spdlog/sinks/base_sink.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <future>
#include <nlohmann/json.hpp>
#include <system_error>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/environment.hpp"
#include "common/os/signals.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// spdlog's own sink goes through stdio, whose lock a blocked write would hold against exit().
class StandardErrorSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
protected:
    void sink_it_(const spdlog::details::log_msg& message) override {
        spdlog::memory_buf_t line;
        formatter_->format(message, line);
        write_all(STDERR_FILENO, {line.data(), line.size()});
    }
    void flush_() override {}
};

/// Lines wait for a thread of spdlog's, so that a reader that has stalled cannot hold up the loop.
struct LogQueue {
    static constexpr std::size_t most_lines = 4096;

    LogQueue() = default;
    ~LogQueue() { finish(); }
    LogQueue(const LogQueue&) = delete;
    LogQueue& operator=(const LogQueue&) = delete;

    void finish() {
        if (!writer) return;
        // The pool's destructor waits until every line is written, which a stalled reader must not make us do.
        std::packaged_task<void()> drain{[last = std::move(writer)]() mutable { last.reset(); }};
        const std::future<void> finished = drain.get_future();
        const AllSignalsBlocked for_the_thread;
        try {
            std::thread{std::move(drain)}.detach();
        } catch (const std::system_error&) {
            return;  // The pool has then been destroyed on this thread, and StopSignal has bounded that wait.
        }
        finished.wait_for(1s);
    }

    /// Null until lines are queued.
    std::shared_ptr<spdlog::details::thread_pool> writer;
    std::shared_ptr<spdlog::logger> logger;
    LogFormat format = LogFormat::text;
    std::size_t dropped_and_told = 0;
};

LogQueue& the_log() {
    static LogQueue instance;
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
    LogQueue& own = the_log();
    own.format = format;
    // A new one, since the thread may be using the old one's pattern.
    const auto sink = std::make_shared<StandardErrorSink>();
    own.logger = own.writer ? std::make_shared<spdlog::async_logger>("rendezvousd", sink, own.writer,
                                                                     spdlog::async_overflow_policy::overrun_oldest)
                            : std::make_shared<spdlog::logger>("rendezvousd", sink);
    if (format == LogFormat::json) {
        own.logger->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})",
                                spdlog::pattern_time_type::utc);
    } else {
        own.logger->set_pattern(format == LogFormat::journal ? "%v" : "%Y-%m-%dT%H:%M:%S.%e %n %l: %v");
    }
}

void queue_log_lines() {
    LogQueue& own = the_log();
    const AllSignalsBlocked for_the_thread;
    try {
        own.writer = std::make_shared<spdlog::details::thread_pool>(LogQueue::most_lines, 1);
    } catch (const std::system_error& error) {
        log(LogLevel::warning, fmt::format("cannot start a thread for this log on {}: {}; if its reader stalls, so "
                                           "does the daemon; raise `ulimit -u`",
                                           this_host(), error.what()));
    }
    set_log_format(own.format);
}

void finish_log() { the_log().finish(); }

void log(LogLevel level, const std::string& text) {
    constexpr std::array levels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
    constexpr std::array priorities{"<6>", "<4>", "<3>"};
    const auto index = static_cast<std::size_t>(level);
    LogQueue& own = the_log();
    if (const std::size_t dropped = own.writer ? own.writer->overrun_counter() : 0;
        dropped > own.dropped_and_told && own.writer->queue_size() == 0) {
        const std::size_t count = dropped - std::exchange(own.dropped_and_told, dropped);
        log(LogLevel::warning, fmt::format("{} of this log were dropped, because its reader had stalled",
                                           count_of(static_cast<std::int64_t>(count), "line")));
    }
    std::string line = printable(text, 4000);
    if (own.format == LogFormat::journal) line.insert(0, priorities.at(index));
    if (own.format == LogFormat::json)
        line = nlohmann::json(line).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    own.logger->log(levels.at(index), spdlog::string_view_t{line});
}

bool tell_journal_of_failure(std::string_view reason) {
    if (!goes_to_journal()) return false;
    Log{"<3>rendezvousd"}.say(reason);
    return true;
}

}  // namespace dlaunch
