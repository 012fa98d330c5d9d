#include "launcher/detach/foreground.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>
#include <vector>

#include "agent/io/console.hpp"
#include "agent/process/job_signals.hpp"
#include "common/failure.hpp"
#include "common/net/link.hpp"
#include "common/os/child_process.hpp"
#include "common/os/signals.hpp"
#include "common/os/thread.hpp"
#include "common/overloaded.hpp"
#include "launcher/detach/job_log.hpp"

namespace dlaunch {
namespace {

/// For the disk with the logs, both until a note on it and for the removal of a log.
constexpr Duration log_disk_wait = 5s;
constexpr std::size_t most_held_bytes = 1U << 20U;

class Foreground {
public:
    Foreground(BackgroundLauncher launcher, const AgentSpec& spec)
        : launcher_{std::move(launcher)},
          spec_{spec},
          console_{loop_, [this](const StopRequest&) { pass_on(SIGTERM); }},
          signals_{loop_, job_signals(spec.stop_signals), [this](ReceivedSignal signal) { pass_on(signal.number); }},
          link_{loop_, std::move(launcher_.link)},
          errors_{loop_, launcher_.errors.get()} {
        link_.start(launch_frame_limit, {.frame = [this](std::string_view body) { receive(body); },
                                         .closed = [this](const Transfer&) { launcher_ended(); }});
        show_errors();
        slow_disk_.after(log_disk_wait, [this] {
            if (spec_.verbosity >= 0)
                console_.say(fmt::format("{} is waiting for the disk of {}; XDG_STATE_HOME chooses another",
                                         this_host(), quote(launcher_.log.parent_path().native())));
        });
    }

    int run() {
        loop_.run();
        return exit_code_;
    }

private:
    enum class State { starting, stopping, leaving };

    void pass_on(int signal) {
        const bool stops = std::ranges::count(stopping_signals(spec_.stop_signals), signal) > 0;
        if (state_ == State::leaving) {
            if (stops) loop_.stop();  // Only a reader is left to wait for.
            return;
        }
        if (stops) state_ = State::stopping;
        ::kill(launcher_.pid, signal);
    }

    void receive(std::string_view body) {
        const auto entry = decode_log_entry(body);
        if (!entry || state_ == State::leaving) return;
        std::visit(Overloaded{[&](const LogHeader&) { slow_disk_.cancel(); },
                              [&](const OwnLines& lines) { show(lines); }, [&](const Output& output) { hold(output); },
                              [&](const RollCall& count) { console_.show_count(count.text, count.fleeting); },
                              [&](const RanksRun&) { ranks_run(); }, [](const auto&) {}},
                   *entry);
    }

    void show(const OwnLines& lines) {
        if (lines.loud) {
            show_held_output();
            console_.say_loudly(lines.text);
        } else {
            console_.say(lines.text);
        }
    }

    /// The first ranks may write before the last have started. That is shown only if no log is to stay.
    void hold(const Output& output) {
        held_bytes_ += sizeof output + output.bytes.size();
        if (held_bytes_ <= most_held_bytes) held_.push_back(output);
    }

    void show_held_output() {
        for (const Output& output : std::exchange(held_, {}))
            console_.write(output.rank, Channel::errors, output.bytes, output.prefix);
    }

    /// What the launcher says before it has a console, or after.
    void show_errors() {
        std::array<char, 4096> chunk{};
        ssize_t got = 0;
        while ((got = ::read(launcher_.errors.get(), chunk.data(), chunk.size())) > 0)
            console_.write(0, Channel::errors, {chunk.data(), static_cast<std::size_t>(got)}, "");
        if (got < 0 && errno == EAGAIN) errors_.when_readable([this] { show_errors(); });
    }

    void ranks_run() {
        if (state_ != State::starting) return;
        // The pid names the job too, and serves if the id is missing or would not be one plain line.
        const bool is_plain = !spec_.job_id.empty() && printable(spec_.job_id, SIZE_MAX) == spec_.job_id;
        show_errors();
        if (spec_.verbosity >= 0 && ::isatty(STDERR_FILENO) == 1)
            console_.say("the job runs; `dlaunchctl logs -f` shows its output, and `dlaunchctl stop` ends it");
        console_.write(0, Channel::output, (is_plain ? spec_.job_id : std::to_string(launcher_.pid)) + '\n', "");
        leave(0);
    }

    void launcher_ended() {
        if (state_ == State::leaving) return;
        int status = 0;
        ::waitpid(launcher_.pid, &status, 0);  // It closes the link as it exits.
        show_held_output();
        show_errors();
        if (WIFSIGNALED(status) && state_ != State::stopping)
            console_.say_loudly(fmt::format("the launcher on {} was killed by {} before the ranks ran", this_host(),
                                            signal_name(WTERMSIG(status))));
        run_within(log_disk_wait, [log = launcher_.log] { ::unlink(log.c_str()); });
        leave(shell_exit_code(status));
    }

    void leave(int code) {
        state_ = State::leaving;
        exit_code_ = code;
        slow_disk_.cancel();
        console_.when_flushed([this] { loop_.stop(); });
    }

    BackgroundLauncher launcher_;
    const AgentSpec& spec_;
    EventLoop loop_;
    Console console_;
    SignalWatch signals_;
    Link link_;
    Watch errors_;
    Timer slow_disk_{loop_};
    std::vector<Output> held_;
    std::size_t held_bytes_ = 0;
    State state_ = State::starting;
    int exit_code_ = 0;
};

}  // namespace

int wait_in_foreground(BackgroundLauncher launcher, const AgentSpec& spec) {
    hold_job_signals(spec.stop_signals);
    return Foreground{std::move(launcher), spec}.run();
}

}  // namespace dlaunch
