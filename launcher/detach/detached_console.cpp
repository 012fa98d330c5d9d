#include "launcher/detach/detached_console.hpp"

#include <csignal>
#include <utility>

#include "common/failure.hpp"

namespace dlaunch {

DetachedConsole::DetachedConsole(EventLoop& loop, const JobLogWriter& log, UniqueFd foreground, ReaderGone reader_gone)
    : log_{log},
      reader_gone_{std::move(reader_gone)},
      file_{std::make_shared<FileWriter::File>(log.fd())},
      writer_{loop, [this] { review(); }},
      storing_loss_{loop},
      review_{loop} {
    const auto closed = [this](const Transfer&) {
        foreground_.reset();
        if (reader_gone_) std::exchange(reader_gone_, nullptr)({.signal = SIGHUP, .host = this_host()});
    };
    foreground_.emplace(loop, std::move(foreground)).start(0, {.frame = [](std::string_view) {}, .closed = closed});
}

void DetachedConsole::write(int rank, Channel channel, std::string_view bytes, std::string_view prefix) {
    const LogEntry output = Output{rank, channel, std::string{bytes}, std::string{prefix}};
    record(output);
    send(output);
}

void DetachedConsole::tell(const OwnLines& lines) {
    if (writer_.takes_notes()) record(lines);
    send(lines);
}

void DetachedConsole::show_count(const std::string& text, bool fleeting) {
    if (!text.empty() && !fleeting && writer_.takes_notes()) record(OwnLines{text});
    send(RollCall{text, fleeting});
}

void DetachedConsole::ranks_run() {
    reader_gone_ = nullptr;
    if (foreground_) foreground_->send(encode_log_entry(RanksRun{}));
}

void DetachedConsole::record(const LogEntry& entry) { writer_.write(file_, std::nullopt, log_.as_record(entry)); }

/// The log has what a suspended foreground misses.
void DetachedConsole::send(const LogEntry& entry) {
    if (foreground_ && !foreground_->stream().congested()) foreground_->send(encode_log_entry(entry));
}

void DetachedConsole::when_flushed(Callback flushed) {
    flushed_ = std::move(flushed);
    review_.soon([this] { review(); });
}

void DetachedConsole::review() {
    // In this order, since the last write may fail at any moment.
    const bool written = writer_.unwritten() == 0;
    const int earlier = std::exchange(error_, file_->error());
    if (writer_.has_failed() && !std::exchange(loss_stored_, true)) {
        const OutputLoss loss{error_ != 0 ? error_text(error_) : "a write failed"};
        storing_loss_.start(log_.storing(loss), [this] { review(); });
    }
    if (earlier != 0 && error_ == 0) {
        say(fmt::format("warning: some output before this line is missing: {}", error_text(earlier)));
    } else if (flushed_ && written && !storing_loss_.pending()) {
        std::exchange(flushed_, nullptr)();
    }
    notify_drained();
}

}  // namespace dlaunch
