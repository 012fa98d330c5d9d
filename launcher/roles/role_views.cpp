#include "launcher/roles/role_views.hpp"

#include "agent/plan/user_variables.hpp"
#include "common/json.hpp"
#include "common/text.hpp"
#include "launcher/plan/dry_run.hpp"
#include "launcher/roles/role_settlement.hpp"

namespace dlaunch {
namespace {

constexpr const char* uncounted_gpus =
    "a dry run contacts no host, so these roles are placed as if there were no GPUs; a real run counts them first";

std::vector<NodeDescription> describe_without_contact(const RolesPlan& plan, const Environment& environment) {
    const int ports = static_cast<int>(plan.roles.size());
    if (!plan.widest_role) {
        NodeReport unheard;
        Environment variables =
            add_extra_variables(environment, from_assignments(plan.options.spec.extra_environment), unheard);
        variables.erase("MASTER_ADDR");
        return {describe_this_node(variables, ports)};
    }
    std::vector<NodeDescription> nodes;
    nodes.reserve(plan.hosts.size());
    for (const Host& host : plan.hosts) {
        nodes.push_back({.identity = std::to_string(nodes.size()),
                         .addresses = {host.name},
                         .ports = std::vector<int>(plan.roles.size())});
    }
    return nodes;
}

/// Without its GPUs, a node's ranks are known only if the user has given their number.
void forget_counted_ranks(PlannedRole& role) {
    if (fixed_count(role.options.spec.ranks)) return;
    Plan& plan = role.plan;
    for (std::size_t node = 0; node < plan.nodes.size(); ++node) {
        if (role.options.nproc_given || plan.hosts.empty() || !plan.hosts[node].slots) plan.nodes[node].ranks.reset();
    }
}

std::vector<std::string> command_of(const PlannedRole& role) {
    std::vector<std::string> words{role.plan.spec.program.name};
    extend(words, role.plan.spec.program.arguments);
    return words;
}

std::string roles_as_text(const RolesPlan& plan) {
    std::string text;
    for (const std::string& warning : plan.whole.warnings)
        text += fmt::format("warning: {}\n", printable(warning, SIZE_MAX));
    for (const PlannedRole& role : plan.roles) {
        text += fmt::format("role {}{}\n  command:", role.name, role.service ? " (service)" : "");
        for (const std::string& word : command_of(role)) text += ' ' + quote(word);
        text += '\n' + prefix_lines("  ", trim(plan_as_text(role.plan, role.options)));
        for (const RoleNode& node : role.nodes) {
            if (!node.gpus.empty()) text += fmt::format("  GPUs:    {}\n", printable(join(node.gpus, ","), SIZE_MAX));
        }
    }
    return text;
}

std::string roles_as_json(const RolesPlan& plan) {
    Json json{{"source", "job"},
              {"mode", "roles"},
              {"why", "the file of --job has roles"},
              {"nodes", Json::array()},
              {"job_id", plan.whole.spec.job_id},
              {"roles", Json::array()}};
    for (const PlannedRole& role : plan.roles) {
        Json entry{{"name", role.name}, {"service", role.service}, {"command", command_of(role)}};
        entry.update(Json::parse(plan_as_json(role.plan, role.options)));
        for (std::size_t node = 0; node < role.nodes.size(); ++node) {
            entry["nodes"][node]["gpus"] = plan.widest_role ? Json{} : Json(role.nodes[node].gpus);
            json["nodes"].push_back(entry["nodes"][node]);
            json["nodes"].back()["role"] = role.name;
        }
        json["roles"].push_back(std::move(entry));
    }
    return as_document(json);
}

}  // namespace

std::string dry_run_of_roles(RolesPlan plan, const Environment& environment) {
    settle_roles(describe_without_contact(plan, environment), plan);
    if (plan.widest_role) {
        plan.whole.warnings.emplace_back(uncounted_gpus);
        for (PlannedRole& role : plan.roles) forget_counted_ranks(role);
    }
    return plan.options.dry_run == Options::DryRun::json ? roles_as_json(plan) : roles_as_text(plan);
}

std::string describe_role_nodes(const PlannedRole& role) {
    std::vector<std::string> parts;
    parts.reserve(role.nodes.size());
    for (const RoleNode& node : role.nodes) {
        parts.push_back(
            fmt::format("{} on {}{}", count_of(node.ranks, "rank"), printable(node.host),
                        node.gpus.empty() ? "" : fmt::format(" (GPU {})", printable(join(node.gpus, ",")))));
    }
    return list_some(parts);
}

std::string add_roles_to_report(const std::string& report, const std::vector<RoleSummary>& roles,
                                const std::string& failed_role) {
    Json json = Json::parse(report);
    json["role"] = or_null(failed_role);
    if (json["cause"].is_object()) json["cause"]["role"] = or_null(failed_role);
    json["roles"] = Json::array();
    for (const RoleSummary& role : roles) {
        Json nodes = Json::array();
        int world_size = 0;
        for (const RoleNode& node : role.nodes) {
            nodes.push_back({{"host", node.host}, {"ranks", node.ranks}, {"gpus", node.gpus}});
            world_size += node.ranks;
        }
        const Verdict verdict = role.verdict.value_or(Verdict{});
        const bool by_itself = role.verdict && role.state != "stopped";
        json["roles"].push_back({{"name", role.name},
                                 {"service", role.service},
                                 {"state", role.state},
                                 {"exit_code", by_itself ? Json(verdict.exit_code) : Json{}},
                                 {"reason", or_null(by_itself ? verdict.reason : "")},
                                 {"world_size", world_size},
                                 {"nodes", std::move(nodes)},
                                 {"logs", or_null(role.logs)}});
    }
    return as_document(json);
}

}  // namespace dlaunch
