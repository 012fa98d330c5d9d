#include "agent/io/output_route.hpp"

#include <algorithm>

#include "common/os/environment.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Python's string.Template, as torchrun uses it: $name, ${name} and $$, with unknown names left as they are.
std::string expand(std::string_view text, const RankName& name) {
    const Environment values{{"rank", std::to_string(name.rank)},
                             {"local_rank", std::to_string(name.local_rank)},
                             {"role_name", printable(name.role, SIZE_MAX)},
                             {"hostname", name.host}};
    constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    std::string result;
    while (!text.empty()) {
        const bool braced = text.starts_with("${");
        const std::string_view rest = text.substr(braced ? 2 : 1);
        const std::string_view word = rest.substr(0, text.front() == '$' ? rest.find_first_not_of(letters) : 0);
        if (values.contains(word) && (!braced || rest.substr(word.size()).starts_with('}'))) {
            result += values.find(word)->second;
            text = rest.substr(word.size() + (braced ? 1 : 0));
        } else {
            result += text.front();
            text.remove_prefix(text.starts_with("$$") ? 2 : 1);
        }
    }
    return result;
}

}  // namespace

bool wants_folder(const OutputPolicy& policy) {
    const auto any = [](const StreamChoice& choice) { return choice.of_all != 0 || !choice.by_local_rank.empty(); };
    return policy.log_dir != "/dev/null" && (!policy.log_dir.empty() || any(policy.redirects) || any(policy.tee));
}

OutputRoute route_output(const OutputPolicy& policy, const RankName& name, Channel channel) {
    const auto chosen = [&](const StreamChoice& choice) {
        return wants_folder(policy) &&
               (static_cast<unsigned>(choice.of(name.local_rank)) & static_cast<unsigned>(channel)) != 0;
    };
    const bool teed = chosen(policy.tee);
    const bool shown =
        policy.shown_local_ranks.empty() || std::ranges::count(policy.shown_local_ranks, name.local_rank) > 0;
    OutputRoute route{shown && (teed || !chosen(policy.redirects)), teed || chosen(policy.redirects), teed && shown};
    if ((teed || policy.label) && !policy.prefix_template.empty()) {
        route.prefix = expand(policy.prefix_template, name);
    } else if (policy.label) {
        route.prefix = fmt::format("[{}@{}] ", name.rank, name.host);
    } else if (teed) {
        route.prefix = fmt::format("[{}{}]:", printable(name.role, SIZE_MAX), name.local_rank);
    }
    return route;
}

}  // namespace dlaunch
