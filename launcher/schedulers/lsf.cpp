#include <map>

#include "common/failure.hpp"
#include "launcher/schedulers/discovery.hpp"

namespace dlaunch {
namespace {

/// On systems like Summit the script runs on a launch node, which comes first with one slot and computes
/// nothing. Elsewhere a first host with one slot does compute, so the name must say so too.
bool is_launch_node(const std::string& name, std::int64_t slots) {
    return slots == 1 && (name.starts_with("batch") || name.starts_with("launch") || name.starts_with("login"));
}

}  // namespace

std::optional<Allocation> lsf_allocation(const LaunchContext& context) {
    std::string evidence;
    std::vector<std::string> names;
    std::map<std::string, std::int64_t> slots;
    if (const auto pairs = lookup(context.environment, "LSB_MCPU_HOSTS")) {
        evidence = "LSB_MCPU_HOSTS";
        const std::vector<std::string> fields = words(*pairs);
        for (std::size_t index = 0; index < fields.size(); index += 2) {
            const auto count = index + 1 < fields.size() ? parse_integer(fields[index + 1]) : std::nullopt;
            if (!count || *count < 0 || *count > INT32_MAX)
                reject_input("{} should look like 'a 4 b 4' but is {}; use --hosts", evidence, quote(*pairs));
            names.push_back(fields[index]);
            slots[fields[index]] += *count;
        }
    } else if (const auto path = lookup(context.environment, "LSB_DJOB_HOSTFILE")) {
        evidence = "LSB_DJOB_HOSTFILE";
        names = read_first_column(*path, evidence);
        for (const std::string& name : names) ++slots[name];
    } else {
        return std::nullopt;
    }
    if (slots.size() > 1 && is_launch_node(names.front(), slots[names.front()])) names.erase(names.begin());
    return allocation_of("lsf", evidence, names, context.host);
}

}  // namespace dlaunch
