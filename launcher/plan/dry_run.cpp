#include "launcher/plan/dry_run.hpp"

#include "agent/rendezvous/etcd_meeting.hpp"
#include "common/json.hpp"
#include "common/net/daemon_list.hpp"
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

/// "0,8-11".
std::string list_ranges(const std::vector<RankRange>& ranges) {
    std::vector<std::string> items;
    items.reserve(ranges.size());
    for (const auto& [first, last] : ranges)
        items.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
    return join(items, ",");
}

/// A line for each of --chdir, --setup and --wrap that is given. A dry run carries out none of them.
std::string describe_surroundings(const AgentSpec& spec) {
    std::string text = spec.directory.empty() ? "" : fmt::format("chdir:   {}\n", printable(spec.directory, SIZE_MAX));
    for (const std::string& setup : spec.setup) text += fmt::format("setup:   {}\n", printable(setup, SIZE_MAX));
    if (spec.wrapper.words.empty()) return text;
    text += "wrap:   ";
    for (const std::string& word : spec.wrapper.words) text += ' ' + quote(word);
    return text + (spec.wrapper.wraps_all() ? "\n" : fmt::format(" (ranks {})\n", list_ranges(spec.wrapper.ranks)));
}

}  // namespace

std::string plan_as_text(const Plan& plan, const Options& options) {
    std::string text = fmt::format("start:   {}\nbecause: {}\nsource:  {}\n", describe_start(plan),
                                   printable(plan.why, SIZE_MAX), plan.source);
    const Rendezvous& rendezvous = plan.spec.rendezvous;
    if (rendezvous.etcd) {
        text += fmt::format("meet at: the first peer to create the key {} in etcd at {}\n",
                            quote(meeting_key(*rendezvous.etcd, plan.spec.job_id)), etcd_urls_text(*rendezvous.etcd));
    } else if (!rendezvous.daemons.empty()) {
        text += fmt::format("meet at: the leader of {}\n", daemon_list_text(rendezvous.daemons));
    } else if (!rendezvous.hosts.empty() && plan.spec.rendezvous.hosting != Rendezvous::Hosting::alone) {
        text +=
            fmt::format("meet at: {}{}", printable(host_and_port(rendezvous.hosts.front(), rendezvous.ports.front())),
                        rendezvous.ports.size() > 1 ? ", or another port if that is taken\n" : "\n");
    }
    if (!options.sync.empty()) text += fmt::format("sync:    {}\n", printable(options.sync.front(), SIZE_MAX));
    text += describe_surroundings(plan.spec);
    for (const std::string& warning : plan.warnings) text += fmt::format("warning: {}\n", printable(warning, SIZE_MAX));
    text += fmt::format("nodes:   {}\n", plan.nodes.size());
    for (const PlannedNode& node : plan.nodes) {
        text += fmt::format("  {}: {}\n", node.host.empty() ? "(another peer)" : printable(node.host),
                            node.ranks ? count_of(*node.ranks, "rank") : "the node counts its own ranks");
    }
    return text;
}

std::string plan_as_json(const Plan& plan, const Options& options) {
    const AgentSpec& spec = plan.spec;
    Json json{{"source", plan.source}, {"mode", name_of(plan.mode)}, {"why", plan.why}, {"nodes", Json::array()}};
    for (const PlannedNode& node : plan.nodes)
        json["nodes"].push_back({{"host", or_null(node.host)}, {"ranks", or_null(node.ranks)}});
    json["job_id"] = or_null(spec.job_id);
    if (plan.mode == Plan::Mode::fan_out) json["launcher"] = plan.starter->name;
    if (plan.mode == Plan::Mode::peer) json["node_rank"] = or_null(spec.node_rank);
    if (spec.task) json["task"] = {{"rank", spec.task->rank}, {"local_rank", or_null(spec.task->local_rank)}};
    if (const auto& etcd = spec.rendezvous.etcd) {
        json["etcd"] = {{"urls", etcd_urls_text(*etcd)}, {"key", meeting_key(*etcd, spec.job_id)}};
    } else if (!spec.rendezvous.hosts.empty()) {
        json["daemon"] = {{"hosts", spec.rendezvous.hosts}, {"ports", spec.rendezvous.ports}};
    }
    for (const Endpoint& daemon : spec.rendezvous.daemons)
        json["daemon"]["candidates"].push_back(daemon_address_text(daemon));
    if (!options.sync.empty()) json["sync"] = options.sync.front();
    if (!spec.directory.empty()) json["chdir"] = spec.directory;
    if (!spec.setup.empty()) json["setup"] = spec.setup;
    if (!spec.wrapper.words.empty()) json["wrap"] = spec.wrapper.words;
    if (!spec.wrapper.ranks.empty()) json["wrap_ranks"] = list_ranges(spec.wrapper.ranks);
    return as_document(json);
}

}  // namespace dlaunch
