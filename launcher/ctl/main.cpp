#include <unistd.h>

#include <algorithm>

#include "common/descriptor.hpp"
#include "common/failure.hpp"
#include "common/version.hpp"
#include "launcher/ctl/doctor.hpp"
#include "launcher/ctl/examination.hpp"
#include "launcher/ctl/job_commands.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view usage = R"(Usage: dlaunchctl COMMAND [options]

  jobs [--json]              list your jobs on this machine
  status [JOB] [--json]      each rank's host, GPU, state and time since output
  stacks [JOB] [--json]      where the ranks are, with equal stacks grouped
  stop [JOB] [--kill]        stop the job on every node, and wait until it has
  doctor [--json] [dlaunch's options]
                             examine the nodes that dlaunch would use: GPUs, limits,
                             network and an NCCL all-reduce

JOB is an id, the start of one, or the pid that `jobs` shows. Leave it out if you have one job.
Exits 1 if there is no such job, or if doctor finds an error.

  dlaunchctl stacks
  dlaunchctl doctor --hosts a,b
)";

int run(const std::vector<std::string>& arguments) {
    ensure_standard_streams();
    const auto has = [&](std::string_view word) { return std::ranges::count(arguments, word) > 0; };
    if (has("--help") || has("-h")) return write_all(STDOUT_FILENO, usage);
    if (has("--version")) return write_all(STDOUT_FILENO, cat("dlaunchctl ", version, '\n'));
    if (arguments.empty()) reject_input("no command given; see dlaunchctl --help");

    if (arguments.front() == "doctor") return run_doctor({arguments.begin() + 1, arguments.end()});
    if (is_job_command(arguments.front())) return run_job_command(arguments);
    if (arguments.front() != examine_command)
        reject_input("unknown command ", quote(arguments.front()), "; see dlaunchctl --help");
    examine_node(arguments.size() > 1);
    return 0;
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("dlaunchctl", [&] { return dlaunch::run({argv + 1, argv + argc}); });
}
