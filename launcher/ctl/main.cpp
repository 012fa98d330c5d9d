#include <unistd.h>

#include <algorithm>

#include "common/descriptor.hpp"
#include "common/failure.hpp"
#include "common/version.hpp"
#include "launcher/ctl/doctor.hpp"
#include "launcher/ctl/examination.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view usage = R"(Usage: dlaunchctl doctor [--json] [dlaunch's options]

Examines the nodes that dlaunch would use: their GPUs, limits and network, whether
each can reach all others, and where there are GPUs an NCCL all-reduce.
Exits 1 if it finds an error.

  dlaunchctl doctor                  this node, or every node of the allocation
  dlaunchctl doctor --hosts a,b      over ssh
)";

int run(const std::vector<std::string>& arguments) {
    ensure_standard_streams();
    const auto has = [&](std::string_view word) { return std::ranges::count(arguments, word) > 0; };
    if (has("--help") || has("-h")) return write_all(STDOUT_FILENO, usage);
    if (has("--version")) return write_all(STDOUT_FILENO, cat("dlaunchctl ", version, '\n'));
    if (arguments.empty()) reject_input("no command given; see dlaunchctl --help");

    if (arguments.front() == "doctor") return run_doctor({arguments.begin() + 1, arguments.end()});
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
