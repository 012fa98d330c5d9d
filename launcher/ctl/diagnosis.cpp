#include "launcher/ctl/diagnosis.hpp"

#include <algorithm>

#include "common/json.hpp"
#include "common/protocol/verdicts.hpp"
#include "common/text.hpp"
#include "launcher/ctl/table.hpp"

namespace dlaunch {
namespace {

std::string fact_of(const Member& node, std::string_view name) {
    const auto found = std::ranges::find(node.report.facts, name, &Fact::name);
    return found == node.report.facts.end() ? "" : found->value;
}

std::string address_of(const Member& node) { return node.addresses.empty() ? "" : node.addresses.front(); }

std::string severity_of(const JobFinding& finding) { return finding.is_error ? "error" : "warning"; }

std::string status_of(const Member& node, const std::vector<JobFinding>& findings) {
    // Errors come first.
    const auto worst = std::ranges::find_if(
        findings, [&](const JobFinding& finding) { return std::ranges::count(finding.hosts, node.host) > 0; });
    return worst == findings.end() ? "ok" : severity_of(*worst);
}

}  // namespace

bool Diagnosis::has_error() const { return std::ranges::any_of(findings, &JobFinding::is_error); }

std::string diagnosis_as_text(const Diagnosis& diagnosis) {
    std::vector<Row> rows{{"NODE", "GPUS", "MODEL", "DRIVER", "ADDRESS", "MTU", "STATUS"}};
    for (const Member& node : diagnosis.nodes) {
        rows.push_back({node.host, std::to_string(node.report.gpus.value_or(0)), fact_of(node, "GPU model"),
                        fact_of(node, "GPU driver"), address_of(node), fact_of(node, "MTU"),
                        status_of(node, diagnosis.findings)});
    }
    std::string text = diagnosis.nodes.empty() ? "" : align(rows) + '\n';
    for (const JobFinding& finding : diagnosis.findings)
        text += fmt::format("{}: {}\n  fix: {}\n", severity_of(finding), printable_lines(finding.text),
                            printable_lines(finding.fix));
    if (diagnosis.findings.empty()) text += "No problem found.\n";
    return fmt::format("{}NCCL check {}: {}\n", text, diagnosis.nccl_status, diagnosis.nccl_detail);
}

std::string diagnosis_as_json(const Diagnosis& diagnosis) {
    Json json{{"ok", !diagnosis.has_error()}, {"nodes", Json::array()}, {"findings", Json::array()}};
    for (const Member& node : diagnosis.nodes) {
        const auto mtu = parse_integer(fact_of(node, "MTU"));
        json["nodes"].push_back({{"host", node.host},
                                 {"gpus", node.report.gpus.value_or(0)},
                                 {"model", or_null(fact_of(node, "GPU model"))},
                                 {"driver", or_null(fact_of(node, "GPU driver"))},
                                 {"address", or_null(address_of(node))},
                                 {"mtu", mtu ? Json(*mtu) : Json{}},
                                 {"status", status_of(node, diagnosis.findings)}});
    }
    for (const JobFinding& finding : diagnosis.findings) {
        json["findings"].push_back({{"severity", severity_of(finding)},
                                    {"hosts", finding.hosts},
                                    {"text", finding.text},
                                    {"fix", finding.fix}});
    }
    json["nccl"] = {{"status", diagnosis.nccl_status}, {"detail", diagnosis.nccl_detail}};
    return as_document(json);
}

}  // namespace dlaunch
