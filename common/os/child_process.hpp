#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "common/os/descriptor.hpp"
#include "common/os/environment.hpp"
#include "common/time.hpp"

namespace dlaunch {

/// What a shell makes of a status from waitpid.
[[nodiscard]] int shell_exit_code(int wait_status);

/// Appends to what a helper has printed, of which only the last few KiB are kept.
void add_to_tail(std::string& tail, std::string_view text);

/// A helper program in a session of its own, out of reach of the terminal's signals and unable to prompt.
/// It is killed and reaped, at the latest, when this object goes.
class ChildProcess {
public:
    struct Options {
        /// words[0] is the path.
        std::vector<std::string> words;
        Environment environment;
        /// All that it reads on standard input; at most a pipe's worth.
        std::string input;
        /// It gets SIGTERM if this process dies.
        bool tied = true;
        std::optional<std::uint64_t> descriptor_limit;
        /// A socket to be its standard input and output, in place of `input`. `output()` then has only its errors.
        std::optional<int> conversation;
        /// Otherwise it only leaves this process's group and terminal.
        bool own_session = true;
    };

    /// Throws a Failure.
    explicit ChildProcess(Options options);
    ~ChildProcess();
    ChildProcess(const ChildProcess&) = delete;
    ChildProcess& operator=(const ChildProcess&) = delete;

    /// Its standard output and error together.
    [[nodiscard]] int output() const { return output_.get(); }

    /// Reads from `output()` once, and adds that to the tail. Returns false at the end.
    bool read_output(std::string& tail) const;

    /// Blocks until it has ended, and gives its code.
    int wait();
    /// Reaps it if it has ended, and then gives its code as a shell would.
    [[nodiscard]] std::optional<int> exit_code();

    /// To its whole process group.
    void signal(int signal);

private:
    pid_t pid_ = 0;
    UniqueFd output_;
    std::optional<int> exit_code_;
};

struct CommandResult {
    int exit_code = 0;
    std::string output;
    /// Only their end.
    std::string errors;
};

/// Blocks for as long as the command runs. Throws a Failure.
[[nodiscard]] CommandResult run_to_end(std::vector<std::string> words, const Environment& environment);

/// What a short command prints before it ends, or before the timeout.
[[nodiscard]] std::string run_for_output(std::vector<std::string> words, const Environment& environment,
                                         Duration timeout);

}  // namespace dlaunch
