#include "launcher/plan/dry_run.hpp"

#include "common/json.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

std::string_view name_of(Plan::Mode mode) {
    if (mode == Plan::Mode::alone) return "alone";
    return mode == Plan::Mode::fan_out ? "fan-out" : "peer";
}

std::string describe_start(const Plan& plan) {
    const AgentSpec& spec = plan.spec;
    if (plan.mode == Plan::Mode::alone) return "this node only";
    if (plan.mode == Plan::Mode::fan_out) return fmt::format("fan-out, with --launcher {}", plan.starter->name);
    if (spec.task) return fmt::format("peer, as rank {} of {}", spec.task->rank, spec.members);
    return spec.node_rank ? fmt::format("peer, as node rank {} of {}", *spec.node_rank, spec.members)
                          : fmt::format("peer, one of {}", spec.members);
}

}  // namespace

std::string plan_as_text(const Plan& plan) {
    std::string text = fmt::format("start:   {}\nbecause: {}\nsource:  {}\n", describe_start(plan),
                                   printable(plan.why, SIZE_MAX), plan.source);
    const Rendezvous& rendezvous = plan.spec.rendezvous;
    if (!rendezvous.hosts.empty() && plan.spec.rendezvous.hosting != Rendezvous::Hosting::alone) {
        text +=
            fmt::format("meet at: {}{}", printable(host_and_port(rendezvous.hosts.front(), rendezvous.ports.front())),
                        rendezvous.ports.size() > 1 ? ", or another port if that is taken\n" : "\n");
    }
    for (const std::string& warning : plan.warnings) text += fmt::format("warning: {}\n", printable(warning, SIZE_MAX));
    text += fmt::format("nodes:   {}\n", plan.nodes.size());
    for (const PlannedNode& node : plan.nodes) {
        text += fmt::format("  {}: {}\n", node.host.empty() ? "(another peer)" : printable(node.host),
                            node.ranks ? count_of(*node.ranks, "rank") : "the node counts its own ranks");
    }
    return text;
}

std::string plan_as_json(const Plan& plan) {
    const AgentSpec& spec = plan.spec;
    Json json{{"source", plan.source}, {"mode", name_of(plan.mode)}, {"why", plan.why}, {"nodes", Json::array()}};
    for (const PlannedNode& node : plan.nodes)
        json["nodes"].push_back({{"host", or_null(node.host)}, {"ranks", or_null(node.ranks)}});
    json["job_id"] = or_null(spec.job_id);
    if (plan.mode == Plan::Mode::fan_out) json["launcher"] = plan.starter->name;
    if (plan.mode == Plan::Mode::peer) json["node_rank"] = or_null(spec.node_rank);
    if (spec.task) json["task"] = {{"rank", spec.task->rank}, {"local_rank", or_null(spec.task->local_rank)}};
    if (!spec.rendezvous.hosts.empty())
        json["daemon"] = {{"hosts", spec.rendezvous.hosts}, {"ports", spec.rendezvous.ports}};
    return as_document(json);
}

}  // namespace dlaunch
