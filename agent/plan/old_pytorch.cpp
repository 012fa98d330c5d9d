#include "agent/plan/old_pytorch.hpp"

#include <utility>

#include "common/failure.hpp"
#include "common/os/child_process.hpp"
#include "common/protocol/store_tls.hpp"

namespace dlaunch {
namespace {

/// Empty if there is none, or if Python does not say. It reads the package's metadata, since an import takes seconds.
std::string ask_pytorch_version(const std::filesystem::path& python, const Environment& environment) {
    constexpr const char* code = "import importlib.metadata as m; print('torch-version', m.version('torch'))";
    for (const std::string& line : split(run_for_output({python, "-c", code}, environment, 25s), '\n')) {
        const std::vector<std::string> parts = words(line);
        if (parts.size() == 2 && parts[0] == "torch-version") return parts[1];
    }
    return {};
}

bool is_before_tls(const std::string& torch_version) {
    const std::vector<std::string> parts = split(torch_version, '.');
    if (parts.size() < 2) return false;
    const auto first = parse_integer(parts[0]);
    const auto second = parse_integer(parts[1]);
    return first && second && std::pair{*first, *second} < std::pair<std::int64_t, std::int64_t>{2, 16};
}

}  // namespace

void check_pytorch_has_tls(const AgentSpec& spec, const Command& command, const Environment& environment,
                           NodeReport& report) {
    const bool is_python = command.is_python || command.path.filename().native().starts_with("python");
    const std::filesystem::path python = is_python ? command.path : find_python_in_path(environment).value_or("");
    const std::string found = python.empty() ? "" : ask_pytorch_version(python, environment);
    if (!is_before_tls(found)) return;
    // A shell script, another launcher or a wrapper may run another Python.
    const bool is_certain = is_python && spec.wrapper.words.empty();
    report.findings.push_back(
        {spec.store_tls && is_certain ? Severity::error : Severity::warning,
         fmt::format("PyTorch {} ignores {}, so {}its store is open to other users", truncated(found, 40),
                     spec.store_tls ? "the key of --store-tls" : "TORCH_TCPSTORE_TLS_*",
                     is_certain ? "" : fmt::format("if the program runs {}, ", quote(python.native()))),
         fmt::format("install PyTorch 2.16 or later, or {}", spec.store_tls ? "leave --store-tls out" : "unset them")});
}

std::optional<Verdict> explain_keyless_rank(int rank, std::string_view errors) {
    // It takes the refusal for a wrong answer to its PING.
    if (!contains(errors, "Ping failed") || !contains(errors, fmt::format("Got: {}", store_tls::torch_refusal)))
        return std::nullopt;
    return Verdict{exit_code::cannot_run,
                   fmt::format("rank {} on {} has a PyTorch older than 2.16, which cannot use TLS to the store; "
                               "upgrade it there, or leave out --store-tls and unset TORCH_TCPSTORE_TLS_*",
                               rank, this_host())};
}

}  // namespace dlaunch
