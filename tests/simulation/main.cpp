#include <iostream>
#include <memory>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "tests/simulation/election_world.hpp"
#include "tests/simulation/launcher_world.hpp"

namespace dlaunch::simulation {
namespace {

int run(std::vector<std::string> arguments) {
    const bool with_launcher = std::erase(arguments, "--launcher") > 0;
    const bool of_election = std::erase(arguments, "--election") > 0;
    const auto number = arguments.size() == 2 ? parse_integer(arguments[1]) : std::nullopt;
    if (!number || (arguments[0] != "--seeds" && arguments[0] != "--replay"))
        reject_input(
            "give --seeds COUNT or --replay SEED, and --launcher for jobs that a launcher starts or --election for "
            "daemons that elect a leader");
    const bool replay = arguments[0] == "--replay";

    int rounds = 0;
    std::map<int, int> outcomes;
    for (std::int64_t seed = replay ? *number : 1; seed <= *number; ++seed) {
        try {
            if (of_election) {
                rounds += ElectionWorld{static_cast<std::uint64_t>(seed), replay}.run();
                continue;
            }
            const std::unique_ptr<World> world =
                with_launcher ? std::make_unique<LauncherWorld>(static_cast<std::uint64_t>(seed), replay)
                              : std::make_unique<World>(static_cast<std::uint64_t>(seed), replay);
            ++outcomes[world->run().value_or(Verdict{-1}).exit_code];
            rounds += world->rounds();
        } catch (const std::exception& violation) {
            std::cout << "seed " << seed << ": " << violation.what()
                      << "\nto see it again: " << (with_launcher ? "--launcher " : "")
                      << (of_election ? "--election " : "") << "--replay " << seed << '\n';
            return 1;
        }
    }
    std::cout << rounds << (of_election ? " terms\n" : " rounds\n");
    for (const auto& [code, jobs] : outcomes)
        std::cout << jobs << (code < 0 ? " jobs had no verdict" : fmt::format(" jobs exited {}", code)) << '\n';
    return 0;
}

}  // namespace
}  // namespace dlaunch::simulation

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("simulation",
                                          [&] { return dlaunch::simulation::run({argv + 1, argv + argc}); });
}
