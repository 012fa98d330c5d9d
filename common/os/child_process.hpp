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
    };

    /// Throws a Failure.
    explicit ChildProcess(Options options);
    ~ChildProcess();
    ChildProcess(const ChildProcess&) = delete;
    ChildProcess& operator=(const ChildProcess&) = delete;

    /// Its standard output and error together.
    [[nodiscard]] int output() const { return output_.get(); }

    /// Reaps it if it has ended, and then gives its code as a shell would.
    [[nodiscard]] std::optional<int> exit_code();

    /// To its whole process group.
    void signal(int signal);

private:
    pid_t pid_ = 0;
    UniqueFd output_;
    std::optional<int> exit_code_;
};

/// What a short command prints before it ends, or before the timeout.
[[nodiscard]] std::string run_for_output(std::vector<std::string> words, const Environment& environment,
                                         Duration timeout);

}  // namespace dlaunch
