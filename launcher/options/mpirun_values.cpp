#include "launcher/options/mpirun_values.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "launcher/options/setting_reader.hpp"

namespace dlaunch {
namespace {

bool is_one_of(std::string_view word, std::string_view choices) { return std::ranges::count(words(choices), word) > 0; }

/// "ppr", "4", "node" and "pe=6" from ppr:4:node:PE=6. Modifiers may also stand between commas.
std::vector<std::string> parts_of_policy(const Setting& policy) {
    std::string text = lower_case(trim(policy.value));
    std::ranges::replace(text, ',', ':');
    return split(text, ':');
}

std::string as_typed(const Setting& setting) { return fmt::format("{} {}", setting.origin, printable(setting.value)); }

void add_mapping_modifiers(const Setting& policy, std::span<const std::string> modifiers, Translation& translation) {
    for (const std::string& modifier : modifiers) {
        if (modifier == "oversubscribe") {
            translation.options.push_back({"oversubscribe", "1"});
        } else if (modifier.starts_with("pe=")) {
            translation.warnings.push_back(fmt::format(
                "PE in {} has no effect; --numa-binding exclusive divides the cores near the GPUs among the ranks",
                as_typed(policy)));
        } else if (!is_one_of(modifier, "nooversubscribe hwtcpus corecpus")) {
            reject_input("dlaunch has nothing like {} in {}; leave that part out", quote(modifier), as_typed(policy));
        }
    }
}

struct BindingLevel {
    std::string_view names;
    std::string_view numa_binding;
};

constexpr auto binding_levels = std::to_array<BindingLevel>({
    {"numa", "node"},
    {"socket package", "socket"},
    {"l3cache", "core-complex"},
    {"core", "exclusive"},
});

/// A group of MCA parameters that are about mpirun itself, and that no rank reads.
struct OwnParameters {
    /// Between blanks. A final * matches any ending.
    std::string_view names;
    /// Null to leave the parameter out.
    Translation (*translate)(const Setting& value) = nullptr;
    /// For the warning that it is left out. Empty where dlaunch does what it asks for in any case.
    std::string_view advice;
};

Translation translate_oversubscription(const Setting& value) {
    const std::optional<bool> on = parse_switch(value.value);
    if (!on) reject(value, "0 or 1");
    return {.options = {{"oversubscribe", *on ? "1" : "0"}}};
}

Translation translate_variable_list(const Setting& list) { return translate_variables(list, ';'); }

/// These become variables like the ranks' parameters, and the planner reads them there.
constexpr std::string_view planners_parameters = "plm_rsh_args plm_ssh_args plm_rsh_agent plm_ssh_agent orte_rsh_agent";

Translation translate_hostfile(const Setting& file) { return {.options = {{"hostfile", file.value}}}; }

// clang-format off
/// The first row that matches counts.
constexpr auto own_parameters = std::to_array<OwnParameters>({
    {"orte_default_hostfile prte_default_hostfile", translate_hostfile},
    {"mca_base_env_list", translate_variable_list},
    {"rmaps_base_mapping_policy rmaps_default_mapping_policy", translate_mapping},
    {"rmaps_base_ranking_policy rmaps_default_ranking_policy", translate_ranking},
    {"hwloc_base_binding_policy hwloc_default_binding_policy", translate_binding},
    {"rmaps_base_oversubscribe", translate_oversubscription},
    {"rmaps_base_n_pernode rmaps_ppr_n_pernode", translate_ranks_per_node},
    {"plm_rsh_no_tree_spawn plm_ssh_no_tree_spawn plm_rsh_num_concurrent plm_ssh_num_concurrent routed routed_* orte_keep_fqdn_hostnames prte_keep_fqdn_hostnames"},
    {"plm plm_*", nullptr, "--launcher HOW and --launcher-arg=ARG say how dlaunch starts nodes"},
    {"oob oob_* prte_if_include prte_if_exclude", nullptr, "dlaunch finds a way between its nodes, and --network IFACE chooses one"},
    {"ras ras_* rmaps rmaps_* orte_default_dash_host orte_set_default_slots orte_rankfile", nullptr, "-n, -N and -H place the ranks"},
    {"hwloc_base_bind_* hwloc_base_cpu_* hwloc_base_slot_list", nullptr, "--numa-binding MODE binds the ranks"},
    {"ess pmix schizo", nullptr, "--mpi HOW says how dlaunch serves MPI_Init"},
    {"orte_abort_on_non_zero_status orte_enable_recovery orte_max_restarts", nullptr, "a rank's failure ends all ranks, and --max-restarts N starts them again"},
});
// clang-format on

const OwnParameters* find_own_parameter(std::string_view name) {
    const auto matches = [&](std::string_view pattern) {
        return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1)) : name == pattern;
    };
    const auto* row = std::ranges::find_if(
        own_parameters, [&](const OwnParameters& group) { return std::ranges::any_of(words(group.names), matches); });
    return row == own_parameters.end() || is_one_of(name, planners_parameters) ? nullptr : row;
}

}  // namespace

Translation translate_ranks_per_node(const Setting& count) {
    return {.options = {{"nproc-per-node", std::to_string(to_number(count, 1, most_ranks_per_member))}}};
}

Translation translate_mapping(const Setting& policy) {
    const std::vector<std::string> parts = parts_of_policy(policy);
    const std::string& level = parts.front();
    Translation translation;
    if (level == "ppr") {
        if (parts.size() < 3) reject(policy, "ppr:N:node");
        if (parts[2] != "node") {
            reject_input("dlaunch counts ranks by node, so in place of {} write -N with all the ranks of one node",
                         as_typed(policy));
        }
        translation = translate_ranks_per_node({parts[1], policy.origin + " ppr"});
    } else if (level == "node") {
        reject_input(
            "{} deals ranks to the nodes in turn, and dlaunch gives a node consecutive ranks; for the same number on "
            "each, write --nnodes N or -N N in its place",
            as_typed(policy));
    } else if (is_one_of(level, "socket package numa l1cache l2cache l3cache")) {
        translation.warnings.push_back(fmt::format(
            "{} is taken as `slot`; --numa-binding MODE puts each rank on the CPUs near its GPUs", as_typed(policy)));
    } else if (!level.empty() && !is_one_of(level, "slot core hwthread")) {
        reject(policy, "slot or ppr:N:node here");
    }
    add_mapping_modifiers(policy, std::span{parts}.subspan(level == "ppr" ? 3 : 1), translation);
    return translation;
}

Translation translate_ranking(const Setting& policy) {
    if (is_one_of(lower_case(trim(policy.value)), "slot core hwthread fill")) return {};
    reject_input("dlaunch gives each node consecutive ranks, in the order of its GPUs; leave out {}", as_typed(policy));
}

Translation translate_binding(const Setting& policy) {
    const std::vector<std::string> parts = parts_of_policy(policy);
    if (parts.front() == "none") return {};
    const auto* level = std::ranges::find_if(
        binding_levels, [&](const BindingLevel& row) { return is_one_of(parts.front(), row.names); });
    const auto is_harmless = [](const std::string& part) { return is_one_of(part, "overload-allowed if-supported"); };
    if (level == binding_levels.end() || !std::ranges::all_of(std::span{parts}.subspan(1), is_harmless)) {
        reject_input(
            "dlaunch cannot bind as {} does; write none, or --numa-binding with node, socket, exclusive or "
            "core-complex",
            as_typed(policy));
    }
    return {.options = {{"numa-binding", std::string{level->numa_binding}}},
            .warnings = {fmt::format("{} is taken as --numa-binding {}, which chooses CPUs near a rank's GPUs, and "
                                     "does not bind a rank without any",
                                     as_typed(policy), level->numa_binding)}};
}

Translation translate_variables(const Setting& list, char separator) {
    Translation translation;
    for (const std::string& variable : split(list.value, separator)) {
        if (!variable.empty()) translation.options.push_back({"env", variable});
    }
    return translation;
}

Translation translate_mca_parameter(const Setting& name, const std::string& value, std::string_view prefix) {
    constexpr std::string_view letters = "abcdefghijklmnopqrstuvwxyz0123456789_";
    if (lower_case(name.value).find_first_not_of(letters) != std::string::npos)
        reject(name, "a parameter's name and then its value, as in `pml ob1`");
    const OwnParameters* own = find_own_parameter(name.value);
    if (own == nullptr) return {.options = {{"env", fmt::format("{}{}={}", prefix, name.value, value)}}};
    if (own->translate != nullptr) {
        if (value.empty()) reject({value, as_typed(name)}, "a value");
        return own->translate({value, as_typed(name)});
    }
    if (own->advice.empty()) return {};
    return {.warnings = {fmt::format("{} is about mpirun itself, and has no effect; {}", as_typed(name), own->advice)}};
}

}  // namespace dlaunch
