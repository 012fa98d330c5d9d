// The text of a job file.

#include "launcher/options/job_file.hpp"

#include <algorithm>

#include "tests/fuzz/target.hpp"

namespace dlaunch {

void fuzz(std::string_view input) {
    static const std::vector<DeclaredOption> declared = declared_options();
    const JobFile file = parse_job_file(input, "job.toml", declared, "/home");
    for (const RoleLine& role : file.roles) {
        expect(!role.name.empty() && !role.program.empty(), "a role has a name and a command");
        for (const auto& [name, values] : overlay(file.settings, role.settings)) {
            expect(std::ranges::count(declared, name, &DeclaredOption::name) == 1, "a key is an option");
            expect(values.size() == 1 || (adds_up(name) && !values.empty()),
                   "only a repeatable option has several values");
        }
    }
}

}  // namespace dlaunch
