#include "launcher/options/option_names.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "common/failure.hpp"
#include "launcher/options/foreign_flags.hpp"

namespace dlaunch {
namespace {

// clang-format off
/// The options that torchrun has too.
constexpr auto torchrun_names = std::to_array<std::string_view>({
    "nnodes", "nproc-per-node", "module", "log-dir", "max-restarts", "standalone", "no-python", "run-path", "role",
    "virtual-local-rank", "numa-binding", "node-rank", "master-addr", "master-port", "rdzv-endpoint", "rdzv-id",
    "rdzv-backend", "rdzv-conf", "local-addr", "shutdown-timeout", "signals-to-handle", "redirects", "tee",
    "local-ranks-filter", "log-line-prefix-template", "duplicate-stdout-filters", "duplicate-stderr-filters",
    "monitor-interval", "start-method", "event-log-handler", "logs-specs", "print-completion", "help",
    "exit-barrier-timeout",
});

/// The options that release 0.1.0 had. This list never changes.
constexpr auto names_since_0_1 = std::to_array<std::string_view>({
    "nnodes", "nproc-per-node", "hosts", "hostfile", "module", "env", "label", "log-dir", "max-restarts",
    "hang-timeout", "preload", "dry-run", "include", "exclude", "launcher", "launcher-arg", "standalone", "no-python",
    "run-path", "env-file", "store", "per-node", "pass-local-rank", "role", "gpu-bind", "virtual-local-rank",
    "gpus-per-rank", "oversubscribe", "numa-binding", "no-checks", "node-rank", "master-addr", "master-port",
    "rdzv-endpoint", "rdzv-id", "rdzv-backend", "rdzv-conf", "daemon", "secret-file", "network", "local-addr",
    "store-allow", "spares", "node-multiple", "no-restart-on", "stall-warning", "join-timeout", "heartbeat-timeout",
    "shutdown-timeout", "signals-to-handle", "redirects", "tee", "local-ranks-filter", "log-line-prefix-template",
    "duplicate-stdout-filters", "duplicate-stderr-filters", "stdin-rank", "report", "verbose", "quiet",
    "monitor-interval", "start-method", "event-log-handler", "logs-specs", "print-completion", "version", "help",
});
// clang-format on

/// The options that each release added, oldest first. An option that is in no list is newer than them all.
constexpr std::array<std::span<const std::string_view>, 1> names_by_release{names_since_0_1};

std::size_t release_of(const DeclaredOption& option) {
    const auto has_it = [&](std::span<const std::string_view> names) {
        return std::ranges::count(names, option.name) > 0;
    };
    return static_cast<std::size_t>(std::ranges::find_if(names_by_release, has_it) - names_by_release.begin());
}

/// Of the options that begin with the prefix, the one that it stands for. Null if there is no single one.
const DeclaredOption* choose_among(std::vector<const DeclaredOption*> matches, std::string_view prefix) {
    if (const auto exact = std::ranges::find(matches, prefix, &DeclaredOption::name); exact != matches.end())
        return *exact;
    if (matches.size() == 1) return matches.front();

    // What torchrun takes means the same here. It knows each name with dashes and with underscores, so a prefix
    // is unique to it only from the first dash on.
    std::erase_if(matches, [](const DeclaredOption* option) { return !is_torchrun_option(option->name); });
    const bool unique = matches.size() == 1 && (contains(prefix, "-") || !contains(matches.front()->name, "-"));
    return unique ? matches.front() : nullptr;
}

struct OptionSearch {
    /// The options that begin with the flag, and the one of them that it stands for, if any.
    std::vector<const DeclaredOption*> matches;
    const DeclaredOption* chosen = nullptr;
};

OptionSearch search_options(const std::string& flag, std::span<const DeclaredOption> options) {
    std::string prefix = flag.substr(2);
    std::ranges::replace(prefix, '_', '-');

    // The oldest release in which the prefix had a meaning decides.
    OptionSearch search;
    for (std::size_t release = 0; release <= names_by_release.size() && !prefix.empty(); ++release) {
        for (const DeclaredOption& option : options) {
            if (option.name.starts_with(prefix) && release_of(option) == release) search.matches.push_back(&option);
        }
        search.chosen = choose_among(search.matches, prefix);
        if (search.chosen != nullptr) break;
    }
    return search;
}

std::size_t edit_distance(std::string_view one, std::string_view other) {
    std::vector<std::size_t> row(other.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : one) {
        std::size_t diagonal = row[0]++;
        for (std::size_t index = 1; index < row.size(); ++index) {
            const std::size_t replaced = diagonal + (letter == other[index - 1] ? 0 : 1);
            diagonal = std::exchange(row[index], std::min({replaced, row[index] + 1, row[index - 1] + 1}));
        }
    }
    return row.back();
}

}  // namespace

bool is_torchrun_option(std::string_view name) { return std::ranges::count(torchrun_names, name) > 0; }

const DeclaredOption* match_long_option(const std::string& flag, std::span<const DeclaredOption> options) {
    return search_options(flag, options).chosen;
}

const DeclaredOption& find_long_option(const std::string& flag, std::span<const DeclaredOption> options) {
    const auto [matches, chosen] = search_options(flag, options);
    if (chosen != nullptr) return *chosen;
    if (matches.empty() || explain_foreign_flag(flag)) reject_unknown_option(flag, options);

    std::vector<std::string> flags;
    flags.reserve(matches.size());
    for (const DeclaredOption* option : matches) flags.push_back("--" + option->name);
    reject_input("{} could be {}; spell it out", quote(flag), join(flags, " or "));
}

std::optional<std::string> find_similar_name(std::string_view word, const std::vector<std::string>& names) {
    std::string typed = lower_case(word.substr(0, 64));
    std::ranges::replace(typed, '_', '-');
    const auto distance = [&](const std::string& name) { return edit_distance(typed, name); };
    const auto nearest = std::ranges::min_element(names, {}, distance);
    const bool is_near =
        nearest != names.end() && typed.size() > 2 && distance(*nearest) <= std::max<std::size_t>(typed.size() / 3, 2);
    return is_near ? std::optional{*nearest} : std::nullopt;
}

void reject_unknown_option(const std::string& flag, std::span<const DeclaredOption> options) {
    if (const auto explanation = explain_foreign_flag(flag)) reject_input("{}", *explanation);
    std::vector<std::string> names(options.size());
    std::ranges::transform(options, names.begin(), &DeclaredOption::name);
    const auto similar = find_similar_name(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())), names);
    reject_input("unknown option {}; {} dlaunch --help. Options for your program go after its name", quote(flag),
                 similar ? fmt::format("did you mean --{}? See", *similar) : "see");
}

}  // namespace dlaunch
