#include "common/os/exec.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
    std::vector<char*> pointers;
    pointers.reserve(texts.size() + 1);
    for (std::string& text : texts) pointers.push_back(text.data());
    pointers.push_back(nullptr);
    return pointers;
}

std::string_view exec_advice(int error, const std::filesystem::path& program) {
    switch (error) {
        case ENOEXEC:
            return "; if it is a script, give it a #! line";
        case ENOENT:
            return ::access(program.c_str(), F_OK) == 0
                       ? "; check its #! line (also for Windows line ends), or the loader that it was built for"
                       : "; it was removed after dlaunch had found it";
        case E2BIG:
            return "; an argument or a variable has 128 KiB or more, or all of them a quarter of `ulimit -s`";
        case ETXTBSY:
            return "; something still has it open for writing";
        case EACCES:
            return "; check its mode, that of its interpreter, and whether its disk is mounted noexec";
        default:
            return "";
    }
}

[[noreturn]] void fail_to_become(const Spawn& order, int code) noexcept {
    if (order.failed != nullptr) *order.failed = true;
    ::_exit(code);
}

/// Runs in the parent's memory, so whatever it allocates must be freed before it leaves.
[[noreturn]] void become(const Spawn& order, char* const* words, char* const* environment, pid_t parent) noexcept {
    switch (order.separation) {
        case Separation::group:
            ::setpgid(0, 0);
            break;
        case Separation::group_without_terminal:
            leave_group_and_terminal();
            break;
        case Separation::session:
            ::setsid();
            break;
    }
    ::prctl(PR_SET_PDEATHSIG, order.orphan_signal);
    if (::getppid() != parent) ::_exit(exit_code::cannot_run);

    for (int stream = 0; stream < 3; ++stream) ::dup2(order.streams[static_cast<std::size_t>(stream)], stream);
    if (order.inherited >= 0) ::fcntl(order.inherited, F_SETFD, 0);
    if (order.inspector != 0) ::prctl(PR_SET_PTRACER, order.inspector);
    if (order.subreaper) ::prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (order.umask) ::umask(*order.umask);
    if (order.descriptor_limit) restore_descriptor_limit(*order.descriptor_limit);
    if (!order.cpus.empty()) {
        CpuMask mask{};
        for (const int cpu : order.cpus) CPU_SET_S(static_cast<std::size_t>(cpu), sizeof mask, mask.data());
        ::sched_setaffinity(0, sizeof mask, mask.data());
    }
    reset_signals();
    for (const int signal : order.ignored_signals) ignore_signal(signal);
    if (!order.directory.empty() && ::chdir(order.directory.c_str()) != 0) {
        const int error = errno;
        write_all(STDERR_FILENO, fmt::format("dlaunch: cannot enter the working directory {} on {}: {}\n",
                                             quote(order.directory.native()), this_host(), error_text(error)));
        fail_to_become(order, exit_code::cannot_run);
    }
    ::execve(order.path.c_str(), words, environment);

    const int error = errno;
    write_all(STDERR_FILENO, fmt::format("dlaunch: cannot run {} on {}: {}{}\n", quote(order.path.native()),
                                         this_host(), error_text(error), exec_advice(error, order.path)));
    fail_to_become(order, error == ENOENT ? exit_code::not_found : exit_code::not_executable);
}

}  // namespace

pid_t spawn(Spawn order) {
    const std::vector<char*> words = pointers_to(order.words);
    const std::vector<char*> environment = pointers_to(order.environment);
    const pid_t parent = ::getpid();
    // fork's copying was a tenth of a small job's start-up, and posix_spawn cannot set a limit or a death signal.
    // NOLINTBEGIN(*vfork,*.Vfork,*-unsafe-functions,cert-*)
    const pid_t child = ::vfork();
    if (child == 0) become(order, words.data(), environment.data(), parent);
    // NOLINTEND(*vfork,*.Vfork,*-unsafe-functions,cert-*)
    return child;
}

void leave_group_and_terminal() {
    ::setpgid(0, 0);
    const UniqueFd terminal{::open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
    if (terminal) ::ioctl(terminal.get(), TIOCNOTTY);
}

std::filesystem::path own_executable() {
    std::filesystem::path path = read_link("/proc/self/exe");
    if (path.empty()) throw_errno("read /proc/self/exe on {}", this_host());
    return path;
}

bool is_file(const std::filesystem::path& path) {
    std::error_code unreadable;
    return std::filesystem::is_regular_file(path, unreadable);
}

bool is_executable_file(const std::filesystem::path& path) {
    return is_file(path) && ::access(path.c_str(), X_OK) == 0;
}

std::optional<std::filesystem::path> find_in_path(const std::string& name, const Environment& environment,
                                                  bool (*test)(const std::filesystem::path&)) {
    for (const std::string& folder : split(lookup(environment, "PATH").value_or("/usr/local/bin:/usr/bin:/bin"), ':')) {
        std::filesystem::path path = std::filesystem::path{folder.empty() ? "." : folder} / name;
        if (test(path)) return path;
    }
    return std::nullopt;
}

}  // namespace dlaunch
