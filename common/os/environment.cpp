#include "common/os/environment.hpp"

#include <unistd.h>

#include "common/failure.hpp"

namespace dlaunch {

Environment current_environment() {
    std::vector<std::string> assignments;
    for (char* const* entry = environ; *entry != nullptr; ++entry) assignments.emplace_back(*entry);
    return from_assignments(assignments);
}

Environment from_assignments(const std::vector<std::string>& assignments) {
    Environment environment;
    for (const std::string& assignment : assignments) {
        const std::size_t equals = assignment.find('=');
        if (equals == std::string::npos) continue;
        environment.emplace(assignment.substr(0, equals), assignment.substr(equals + 1));
    }
    return environment;
}

std::vector<std::string> to_assignments(const Environment& environment) {
    std::vector<std::string> assignments;
    assignments.reserve(environment.size());
    for (const auto& [name, value] : environment) assignments.push_back(fmt::format("{}={}", name, value));
    return assignments;
}

std::optional<std::string> lookup(const Environment& environment, std::string_view name) {
    const auto found = environment.find(name);
    if (found == environment.end() || found->second.empty()) return std::nullopt;
    return found->second;
}

std::optional<int> lookup_number(const Environment& environment, std::string_view name, int most) {
    const auto text = lookup(environment, name);
    if (!text) return std::nullopt;
    const auto number = parse_integer(*text);
    if (!number || *number < 0 || *number > most) {
        reject_input("the variable {} should be a number{} but is {}; correct or unset it", name,
                     most < INT_MAX ? fmt::format(" from 0 to {}", most) : "", quote(*text));
    }
    return static_cast<int>(*number);
}

}  // namespace dlaunch
