#include <iostream>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "tests/simulation/world.hpp"

namespace dlaunch::simulation {
namespace {

int run(const std::vector<std::string>& arguments) {
    const auto number = arguments.size() == 2 ? parse_integer(arguments[1]) : std::nullopt;
    if (!number || (arguments[0] != "--seeds" && arguments[0] != "--replay"))
        reject_input("give --seeds COUNT or --replay SEED");
    const bool replay = arguments[0] == "--replay";

    int rounds = 0;
    std::map<int, int> outcomes;
    for (std::int64_t seed = replay ? *number : 1; seed <= *number; ++seed) {
        World world{static_cast<std::uint64_t>(seed), replay};
        try {
            ++outcomes[world.run().value_or(Verdict{-1}).exit_code];
            rounds += world.rounds();
        } catch (const std::exception& violation) {
            std::cout << "seed " << seed << ": " << violation.what() << "\nto see it again: --replay " << seed << '\n';
            return 1;
        }
    }
    std::cout << rounds << " rounds\n";
    for (const auto& [code, jobs] : outcomes)
        std::cout << jobs << (code < 0 ? " jobs never gathered" : fmt::format(" jobs exited {}", code)) << '\n';
    return 0;
}

}  // namespace
}  // namespace dlaunch::simulation

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("simulation",
                                          [&] { return dlaunch::simulation::run({argv + 1, argv + argc}); });
}
