#include "agent/plan/framework_variables.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "agent/plan/mpi_programs.hpp"
#include "common/failure.hpp"
#include "common/json.hpp"

namespace dlaunch {
namespace {

void add_jax_variables(const std::vector<std::string>& listeners, const RankBinding& binding,
                       Environment& environment) {
    const std::string& coordinator = listeners.at(0);
    environment["JAX_COORDINATOR_ADDRESS"] = coordinator;
    // It has no key, and would listen on every address.
    if (names_loopback(Endpoint::parse(coordinator).value_or(Endpoint{}).host))
        environment["JAX_COORDINATOR_BIND_ADDRESS"] = coordinator;
    // JAX has no variables of its own for rank and size. It asks each launcher that it knows, and Open MPI 4 first.
    environment.emplace("OMPI_MCA_orte_hnp_uri", "0.0;tcp://127.0.0.1:0");
    add_mpirun_numbers(environment);

    // By itself it would take one GPU, whose number is the local rank.
    std::vector<std::string> devices;
    devices.reserve(binding.gpus.size());
    for (int index = 0; index < std::ssize(binding.gpus); ++index)
        devices.push_back(std::to_string(binding.device.value_or(0) + index));
    if (!devices.empty()) environment.emplace("JAX_LOCAL_DEVICE_IDS", join(devices, ","));
}

void add_tensorflow_variables(const std::vector<std::string>& listeners, const RankBinding& /*binding*/,
                              Environment& environment) {
    constexpr std::size_t longest_variable = 131'000;
    const Json config{{"cluster", Json::object({{"worker", listeners}})},
                      {"task", {{"type", "worker"}, {"index", parse_integer(environment.at("RANK")).value_or(0)}}}};
    environment["TF_CONFIG"] = config.dump();
    if (environment["TF_CONFIG"].size() <= longest_variable) return;
    reject_input("TF_CONFIG for {} workers is longer than Linux allows a variable to be; run fewer, with --per-node",
                 listeners.size());
}

/// gRPC sends even a cluster's own traffic to a site's web proxy, and both frameworks then wait in silence.
void bypass_proxy(const std::vector<std::string>& listeners, Environment& environment) {
    const auto is_set = [&](const char* name) { return lookup(environment, name).has_value(); };
    if (std::ranges::none_of(std::array{"grpc_proxy", "https_proxy", "http_proxy"}, is_set)) return;
    std::set<std::string> hosts;
    for (const std::string& listener : listeners) hosts.insert(Endpoint::parse(listener).value_or(Endpoint{}).host);
    // With the first, gRPC does not read the second.
    if (const auto given = lookup(environment, is_set("no_grpc_proxy") ? "no_grpc_proxy" : "no_proxy"))
        hosts.insert(*given);
    environment["no_grpc_proxy"] = join({hosts.begin(), hosts.end()}, ",");
}

struct FrameworkRules {
    std::string_view name;
    /// Otherwise only rank 0 does.
    bool every_rank_listens = false;
    void (*add_variables)(const std::vector<std::string>&, const RankBinding&, Environment&) = nullptr;
};

const FrameworkRules& rules_of(Framework framework) {
    static constexpr std::array<FrameworkRules, 3> all{
        {{"none"}, {"jax", false, add_jax_variables}, {"tensorflow", true, add_tensorflow_variables}}};
    return all.at(static_cast<std::size_t>(framework));
}

}  // namespace

std::string_view name_of(Framework framework) { return rules_of(framework).name; }

int count_listening_ranks(Framework framework, int first_rank, int ranks) {
    if (rules_of(framework).every_rank_listens) return ranks;
    return first_rank == 0 ? 1 : 0;
}

void add_framework_variables(Framework framework, const std::vector<std::string>& listeners, const RankBinding& binding,
                             Environment& environment) {
    if (framework == Framework::none) return;
    rules_of(framework).add_variables(listeners, binding, environment);
    bypass_proxy(listeners, environment);
}

}  // namespace dlaunch
