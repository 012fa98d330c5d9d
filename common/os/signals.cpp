#include "common/os/signals.hpp"

#include <sys/signalfd.h>
#include <unistd.h>

#include <array>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

void set_disposition(int signal, void (*handler)(int)) {
    struct sigaction action{};
    action.sa_handler = handler;
    ::sigaction(signal, &action, nullptr);
}

sigset_t set_of(const std::vector<int>& signals) {
    sigset_t set;
    ::sigemptyset(&set);
    for (const int signal : signals) ::sigaddset(&set, signal);
    return set;
}

}  // namespace

SignalQueue::SignalQueue(const std::vector<int>& signals) {
    block_signals(signals);
    const sigset_t set = set_of(signals);
    fd_.reset(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!fd_) throw_errno("create a signalfd");
}

std::optional<ReceivedSignal> SignalQueue::next() const {
    signalfd_siginfo info{};
    if (::read(fd_.get(), &info, sizeof info) != sizeof info) return std::nullopt;
    return ReceivedSignal{static_cast<int>(info.ssi_signo), static_cast<int>(info.ssi_pid)};
}

SignalWatch::SignalWatch(EventLoop& loop, const std::vector<int>& signals, std::function<void(ReceivedSignal)> received)
    : queue_{signals}, watch_{loop, queue_.fd()}, received_{std::move(received)} {
    listen();
}

void SignalWatch::listen() {
    watch_.when_readable([this] {
        while (const auto signal = queue_.next()) received_(*signal);
        listen();
    });
}

AllSignalsBlocked::AllSignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
}

AllSignalsBlocked::~AllSignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

void block_signals(const std::vector<int>& signals) {
    const sigset_t set = set_of(signals);
    ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
}

void unblock_signals(const std::vector<int>& signals) {
    const sigset_t set = set_of(signals);
    ::pthread_sigmask(SIG_UNBLOCK, &set, nullptr);
}

std::optional<int> pending_signal(const std::vector<int>& signals) {
    sigset_t pending;
    ::sigpending(&pending);
    for (const int signal : signals) {
        if (::sigismember(&pending, signal) == 1) return signal;
    }
    return std::nullopt;
}

void await_signal(int signal, TimePoint deadline) {
    const sigset_t set = set_of({signal});
    const std::chrono::nanoseconds left = time_until(deadline, Clock::now());
    const timespec timeout{left / 1s, (left % 1s).count()};
    ::sigtimedwait(&set, nullptr, &timeout);
}

void reset_signals() {
    // These are the ones that dlaunch, nohup or a shell's `&` may have left ignored, and those that can stop a job.
    for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGPIPE, SIGUSR1, SIGUSR2, SIGXFSZ, SIGALRM, SIGXCPU})
        default_signal(signal);
    const sigset_t none = set_of({});
    ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
}

void suspend_self() {
    static_cast<void>(::raise(SIGTSTP));
    unblock_signals({SIGTSTP});
    block_signals({SIGTSTP});
}

bool is_ignored(int signal) {
    struct sigaction action{};
    return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

void ignore_signal(int signal) { set_disposition(signal, SIG_IGN); }
void default_signal(int signal) { set_disposition(signal, SIG_DFL); }

std::string signal_name(int signal) {
    // sigabbrev_np would need glibc 2.32, which many clusters lack.
    constexpr std::array<std::pair<int, const char*>, 18> names{{
        {SIGHUP, "HUP"},
        {SIGINT, "INT"},
        {SIGQUIT, "QUIT"},
        {SIGILL, "ILL"},
        {SIGTRAP, "TRAP"},
        {SIGABRT, "ABRT"},
        {SIGBUS, "BUS"},
        {SIGFPE, "FPE"},
        {SIGKILL, "KILL"},
        {SIGUSR1, "USR1"},
        {SIGSEGV, "SEGV"},
        {SIGUSR2, "USR2"},
        {SIGPIPE, "PIPE"},
        {SIGALRM, "ALRM"},
        {SIGTERM, "TERM"},
        {SIGXCPU, "XCPU"},
        {SIGXFSZ, "XFSZ"},
        {SIGSYS, "SYS"},
    }};
    for (const auto& [number, name] : names) {
        if (number == signal) return fmt::format("SIG{}", name);
    }
    return fmt::format("signal {}", signal);
}

std::optional<int> signal_number(std::string_view name) {
    const std::string typed = lower_case(name);
    for (int signal = 1; signal < NSIG; ++signal) {
        const std::string whole = lower_case(signal_name(signal));
        if (whole == typed || whole == "sig" + typed || parse_integer(typed) == signal) return signal;
    }
    return std::nullopt;
}

}  // namespace dlaunch
