#include "launcher/roles/role_settlement.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "agent/node/gpus.hpp"
#include "common/failure.hpp"
#include "launcher/options/job_file.hpp"
#include "launcher/roles/role_placement.hpp"

namespace dlaunch {
namespace {

constexpr const char* visible_gpus = "CUDA_VISIBLE_DEVICES";

std::optional<std::string> gpus_listed_by(const AgentSpec& spec) {
    const Environment extra = from_assignments(spec.extra_environment);
    return extra.contains(visible_gpus) ? std::optional{extra.at(visible_gpus)} : std::nullopt;
}

void set_extra_variable(const std::string& name, const std::optional<std::string>& value, AgentSpec& spec) {
    Environment extra = from_assignments(spec.extra_environment);
    extra.erase(name);
    if (value) extra.emplace(name, *value);
    spec.extra_environment = to_assignments(extra);
}

std::optional<int> ranks_asked_for(const PlannedRole& role, const Host& host) {
    return host.slots && !role.options.nproc_given ? host.slots : fixed_count(role.options.spec.ranks);
}

/// As the node's agent will count them.
int count_role_ranks(const PlannedRole& role, const Host& host, int gpus, int cpus) {
    using Rule = RankCount::Rule;
    const AgentSpec& spec = role.options.spec;
    if (const auto asked = ranks_asked_for(role, host)) return *asked;
    if (spec.ranks.rule == Rule::cpus || (spec.ranks.rule == Rule::gpus_else_cpus && gpus == 0)) return cpus;
    return std::max(gpus / spec.binding.gpus_per_rank, 1);
}

/// A client that tries until its server listens would wait for ever at a misspelt address.
void refuse_unknown_variables(const PlannedRole& role, const Environment& variables) {
    std::vector<std::string> known;
    for (const auto& [name, value] : variables) known.push_back(name);
    for (const std::string& word : role.plan.spec.program.arguments) {
        for (auto at = word.find("%{DLAUNCH_ROLE"); at != std::string::npos; at = word.find("%{DLAUNCH_ROLE", at + 1)) {
            const std::string name = word.substr(at + 2, word.find('}', at) - at - 2);
            if (variables.contains(name)) continue;
            reject_input("the command of role {} names {}, which dlaunch does not set; it sets {}", role.name,
                         quote(name), list_some(known, 13));
        }
    }
}

class Settlement {
public:
    Settlement(const std::vector<NodeDescription>& nodes, RolesPlan& plan) : nodes_{nodes}, plan_{plan} {
        std::map<std::string, std::size_t> by_identity;
        for (std::size_t place = 0; place < nodes.size(); ++place) {
            const auto [machine, is_new] = by_identity.emplace(nodes[place].identity, machines_.size());
            machine_of_.push_back(machine->second);
            if (is_new) machines_.push_back({plan.hosts.at(place).name, static_cast<int>(nodes[place].gpus.size())});
        }
    }

    void run() {
        std::vector<RoleRequest> requests;
        requests.reserve(plan_.roles.size());
        for (const PlannedRole& role : plan_.roles) requests.push_back(request_of(role));
        const std::vector<std::vector<NodeShare>> shares = place_roles(requests, machines_);
        for (std::size_t role = 0; role < shares.size(); ++role) move(plan_.roles[role], shares[role]);

        Environment variables;
        std::vector<std::string> names;
        for (std::size_t role = 0; role < shares.size(); ++role) {
            variables.merge(open_store(role, nodes_[plan_.roles[role].places[shares[role].front().offer]]));
            names.push_back(plan_.roles[role].name);
        }
        variables["DLAUNCH_ROLES"] = join(names, ",");
        for (PlannedRole& role : plan_.roles) {
            refuse_unknown_variables(role, variables);
            role.plan.spec.role_variables = to_assignments(variables);
        }
    }

private:
    /// A CUDA_VISIBLE_DEVICES that the role sets for itself.
    [[nodiscard]] std::optional<std::string> own_list_of(const PlannedRole& role) const {
        const auto list = gpus_listed_by(role.options.spec);
        return list != gpus_listed_by(plan_.options.spec) ? list : std::nullopt;
    }

    [[nodiscard]] static bool wants_gpus(const PlannedRole& role) {
        return role.options.spec.binding.gpus != BindingPolicy::Gpus::none &&
               may_have_gpus(from_assignments(role.options.spec.extra_environment));
    }

    /// The positions of the node's GPUs, as far as the role's --include or its own list allow them.
    [[nodiscard]] std::vector<int> usable_gpus(const PlannedRole& role, const Host& host,
                                               const NodeDescription& node) const {
        if (node.gpus.empty() || !wants_gpus(role)) return {};
        const auto lacks = [&](const std::string& what) {
            reject_input("role {} names {}, but the job has {} on {} ({}); name some of those", role.name, what,
                         count_of(std::ssize(node.gpus), "GPU"), printable(host.name), printable(join(node.gpus, ",")));
        };
        std::vector<int> positions = host.gpus;
        if (const auto list = own_list_of(role)) {
            positions.clear();
            for (const std::string& entry : split(*list, ',')) {
                const auto found = std::ranges::find(node.gpus, trim(entry));
                if (found == node.gpus.end()) lacks(fmt::format("{} in {}", quote(entry), visible_gpus));
                positions.push_back(static_cast<int>(found - node.gpus.begin()));
            }
        } else if (positions.empty()) {
            positions.resize(node.gpus.size());
            std::iota(positions.begin(), positions.end(), 0);
        }
        if (const int last = std::ranges::max(positions); last >= std::ssize(node.gpus))
            lacks(fmt::format("slot {}, counting from 0,", last));
        return positions;
    }

    [[nodiscard]] RoleRequest request_of(const PlannedRole& role) const {
        const BindingPolicy& binding = role.options.spec.binding;
        RoleRequest request{.name = role.name,
                            .nodes = role.options.nnodes,
                            .gpus_per_rank = wants_gpus(role) ? binding.gpus_per_rank : 0,
                            .oversubscribe = binding.oversubscribe};
        if (role.plan.starter == &local_starter) request.nodes = static_cast<int>(role.candidates.size());
        for (std::size_t index = 0; index < role.candidates.size(); ++index) {
            const Host& host = role.candidates[index];
            NodeOffer offer{machine_of_[role.places[index]], usable_gpus(role, host, nodes_[role.places[index]])};
            if (const auto ranks = ranks_asked_for(role, host); ranks && !role.options.per_node)
                offer.needed = *ranks * binding.gpus_per_rank;
            request.offers.push_back(std::move(offer));
        }
        return request;
    }

    void move(PlannedRole& role, const std::vector<NodeShare>& shares) {
        std::vector<Host> hosts;
        for (const NodeShare& share : shares) {
            const std::size_t place = role.places[share.offer];
            const NodeDescription& node = nodes_[place];
            Host& host = hosts.emplace_back(role.candidates[share.offer]);
            if (!node.gpus.empty()) host.gpus = share.gpus;
            RoleNode& part = role.nodes.emplace_back(
                RoleNode{host.name, count_role_ranks(role, host, static_cast<int>(share.gpus.size()), node.cpus)});
            for (const int gpu : share.gpus) part.gpus.push_back(node.gpus.at(static_cast<std::size_t>(gpu)));
            used_machines_.insert(machine_of_[place]);
            used_addresses_.insert(node.addresses.begin(), node.addresses.end());
            show_only_own_gpus(node, share, role);
        }
        if (role.plan.candidates.empty()) {
            role.plan.spec.gpu_share.positions = hosts.front().gpus;
        } else {
            move_to_hosts(role.options, std::move(hosts), role.plan);
        }
        role.plan.nodes.clear();
        for (const RoleNode& node : role.nodes) role.plan.nodes.push_back({node.host, node.ranks});
    }

    void show_only_own_gpus(const NodeDescription& node, const NodeShare& share, PlannedRole& role) const {
        if (node.gpus.empty()) return;
        if (share.gpus.empty()) {
            for (const std::string& variable : node.gpu_variables) set_extra_variable(variable, "", role.plan.spec);
        } else if (own_list_of(role)) {
            // The positions count within the job's list.
            set_extra_variable(visible_gpus, gpus_listed_by(plan_.options.spec), role.plan.spec);
        }
    }

    /// Pins the port of the role's store, lets the other roles' nodes in, and returns the variables that lead to it.
    Environment open_store(std::size_t index, const NodeDescription& first) {
        PlannedRole& role = plan_.roles[index];
        AgentSpec& spec = role.plan.spec;
        if (!spec.master_port) {
            spec.master_port = static_cast<std::uint16_t>(first.ports.at(index));
        } else if (!role.has_own_port) {
            const std::size_t port = *spec.master_port + 2 * index;
            if (port >= UINT16_MAX) reject_input("--master-port leaves no port for role {}; lower it", role.name);
            spec.master_port = static_cast<std::uint16_t>(port);
        }
        const bool is_spread = used_machines_.size() > 1;
        for (const std::string& address : is_spread ? used_addresses_ : std::set<std::string>{}) {
            // On the store's own host, only this user is let in.
            if (std::ranges::count(first.addresses, address) == 0) spec.store_allow.push_back(address);
        }
        std::vector<std::string> hosts(role.nodes.size());
        std::ranges::transform(role.nodes, hosts.begin(), &RoleNode::host);
        const std::string prefix = fmt::format("DLAUNCH_ROLE_{}_", name_in_variables(role.name));
        return {{prefix + "ADDR", is_spread ? first.addresses.at(0) : Address::loopback().text()},
                {prefix + "PORT", std::to_string(spec.master_port.value_or(0))},
                {prefix + "HOSTS", join(hosts, ",")},
                {prefix + "WORLD_SIZE", std::to_string(role.world_size())}};
    }

    const std::vector<NodeDescription>& nodes_;
    RolesPlan& plan_;
    /// Hosts that are one machine share its GPUs.
    std::vector<SharedNode> machines_;
    std::vector<std::size_t> machine_of_;
    std::set<std::size_t> used_machines_;
    std::set<std::string> used_addresses_;
};

}  // namespace

void settle_roles(const std::vector<NodeDescription>& nodes, RolesPlan& plan) { Settlement{nodes, plan}.run(); }

}  // namespace dlaunch
