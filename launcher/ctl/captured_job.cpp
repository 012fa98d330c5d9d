#include "launcher/ctl/captured_job.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "agent/peer_agent.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/child_process.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/signals.hpp"
#include "common/os/unnamed_file.hpp"
#include "common/protocol/frame.hpp"
#include "launcher/fan_out/fan_out.hpp"
#include "launcher/schedulers/task_exchange.hpp"

namespace dlaunch {
namespace {

/// A file that takes the place of one of the fork's standard streams.
class CapturedStream {
public:
    void replace(int stream) const { ::dup2(file_.get(), stream); }

    [[nodiscard]] std::string text() const {
        constexpr std::size_t most_bytes = 1U << 30U;
        ::lseek(file_.get(), 0, SEEK_SET);
        return read_all(file_.get(), most_bytes).value_or("");
    }

private:
    UniqueFd file_ = make_unnamed_file();
};

/// A fork of this process in a session of its own. It gets TERM if this process dies or lets go of it.
class Fork {
public:
    explicit Fork(const std::function<int()>& body) {
        default_signal(SIGCHLD);  // If it came ignored, the kernel would discard the exit code.
        const pid_t parent = ::getpid();
        pid_ = ::fork();
        if (pid_ < 0) throw_errno("start a process on {}", this_host());
        if (pid_ > 0) return;
        ::setsid();
        ::prctl(PR_SET_PDEATHSIG, SIGTERM);
        reset_signals();
        ::_exit(::getppid() == parent ? run_reporting_failure("dlaunch", body) : exit_code::cannot_run);
    }
    ~Fork() {
        if (pid_ == 0) return;
        ::kill(pid_, SIGTERM);
        wait();
    }
    Fork(const Fork&) = delete;
    Fork& operator=(const Fork&) = delete;

    /// Blocks until it has ended, and gives its code as a shell would.
    int wait() {
        int status = 0;
        if (::waitpid(std::exchange(pid_, 0), &status, 0) < 0) return exit_code::cannot_run;
        return shell_exit_code(status);
    }

private:
    pid_t pid_ = 0;
};

/// The fork's work. It writes a RollCall to `events` for each wait, and in the end the Verdict.
int launch(const Options& options, LaunchContext context, int events, const CapturedStream& output,
           const CapturedStream& errors) {
    const auto tell = [events](const JobMessage& message) { write_all(events, encode_job(message)); };
    try {
        ReportFiles files{
            .observer = {.waiting = [&](const std::string& text) { tell(RollCall{text}); },
                         .ended = [&](const Verdict& verdict, const Progress&, const JobHistory&) { tell(verdict); }}};
        const std::string secret = find_job_secret(options, context.environment);
        TaskExchange exchange{context.environment, options.spec.join_timeout};
        Plan plan = make_plan(options, context, [&](TaskGroup& tasks) { exchange.consult(tasks); });
        if (!secret.empty()) plan.spec.rendezvous.secret = secret;

        // Only now, so that the exchange can say whom it is waiting for.
        CapturedStream{}.replace(STDIN_FILENO);
        output.replace(STDOUT_FILENO);
        errors.replace(STDERR_FILENO);
        return plan.mode == Plan::Mode::fan_out ? run_fan_out(plan, options, context.environment, std::move(files))
                                                : run_peer_agent(plan.spec, context.environment, std::move(files));
    } catch (const Failure& failure) {
        tell(Verdict{failure.code(), failure.what()});
        return failure.code();
    }
}

/// Blocks for the fork's next message. Nothing once the fork has ended.
std::optional<JobMessage> next_event(int events) {
    const auto length = frame_length(read_all(events, frame_header_bytes).value_or(""));
    return length ? decode_job(read_all(events, *length).value_or("")) : std::nullopt;
}

}  // namespace

CapturedJob run_captured_job(const Options& options, const LaunchContext& context) {
    const CapturedStream output;
    const CapturedStream errors;
    Pipe events = make_pipe();
    Fork launcher{[&] {
        events.read.reset();
        return launch(options, context, events.write.get(), output, errors);
    }};
    events.write.reset();

    // The job has deadlines of its own.
    std::optional<Verdict> verdict;
    while (const auto event = next_event(events.read.get())) {
        if (const auto* roll_call = std::get_if<RollCall>(&*event)) Log{"dlaunch"}.say(roll_call->text);
        if (const auto* ended = std::get_if<Verdict>(&*event)) verdict = *ended;
    }
    const int code = launcher.wait();
    if (!verdict || verdict->exit_code != code) {
        verdict = {code, fmt::format("{}the launcher on {} ended with code {}", errors.text(), this_host(), code)};
    }
    return {std::move(*verdict), output.text()};
}

}  // namespace dlaunch
