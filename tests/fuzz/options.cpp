// One argument a line. A first byte from 128 up stands for an option's name.

#include <ranges>

#include "common/text.hpp"
#include "launcher/plan/dry_run.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {

void fuzz(std::string_view input) {
    static const std::vector<DeclaredOption> declared = declared_options();
    std::vector<std::string> arguments = split(input.substr(0, input.find('\0')), '\n');
    for (std::string& argument : arguments) {
        std::string_view rest = argument;
        const unsigned first = take_byte(rest);
        if (first >= 128)
            argument = fmt::format("--{}{}{}", declared[first % declared.size()].name, rest.empty() ? "" : "=", rest);
    }
    arguments.emplace_back("train");
    const Options options = interpret(read_command_line(arguments, {}), {}, starter_names());
    if (!options.hostfile.empty()) return;  // It could be any file of this machine.
    const Plan plan = make_plan(options, {.host = "a"}, nullptr);
    expect(plan.spec.members >= 1, "the plan has a node");
    if (options.total_ranks) {
        int ranks = 0;
        for (const PlannedNode& node : plan.nodes | std::views::take(plan.spec.members))
            ranks += node.ranks.value_or(0);
        expect(ranks == options.total_ranks, "the nodes' ranks add up to -n");
    }
    expect(!plan_as_text(plan, options).empty() && !plan_as_json(plan, options).empty(), "the plan can be shown");
}

}  // namespace dlaunch
