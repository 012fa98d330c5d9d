#include "launcher/roles/role_placement.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

/// Deals nodes and GPUs out to one role after another.
class Dealer {
public:
    /// Roles go to the nodes with the fewest others, or else to the first with room.
    enum class Order { spread, packed };

    Dealer(const std::vector<SharedNode>& nodes, Order order) : nodes_{nodes}, order_{order}, uses_(nodes.size()) {}

    /// Takes nothing, and returns nothing, if the role does not fit.
    std::vector<NodeShare> deal(const RoleRequest& role) {
        std::vector<NodeUse> uses = uses_;
        std::vector<NodeShare> shares;
        for (const std::size_t index : order_offers(role)) {
            if (std::ssize(shares) == role.nodes) break;
            const NodeOffer& offer = role.offers[index];
            std::vector<int> gpus = uses_gpus(role) ? choose(role, offer, uses[offer.node]) : std::vector<int>{};
            if (uses_gpus(role) && gpus.empty()) continue;
            uses[offer.node].taken.insert(gpus.begin(), gpus.end());
            ++uses[offer.node].roles;
            shares.push_back({index, std::move(gpus)});
        }
        if (std::ssize(shares) < role.nodes.value_or(1)) return {};
        if (!role.nodes) leave_others_nodes(role, shares);
        std::ranges::sort(shares, {}, &NodeShare::offer);
        record(role, shares);
        return shares;
    }

    [[nodiscard]] std::string describe_lack(const RoleRequest& role) const {
        std::map<std::size_t, std::string> counts;
        int least = INT_MAX;
        for (const NodeOffer& offer : role.offers) {
            const SharedNode& node = nodes_[offer.node];
            counts[offer.node] =
                fmt::format("{} has {} free of {}{}", printable(node.name), free_gpus(offer, uses_[offer.node]).size(),
                            offer.gpus.size(), std::ssize(offer.gpus) < node.gpus ? " that it may use" : "");
            least = std::min(least, offer.needed.value_or(role.gpus_per_rank));
        }
        std::vector<std::string> hosts;
        hosts.reserve(counts.size());
        for (const auto& [node, count] : counts) hosts.push_back(count);
        const int wanted = role.nodes.value_or(1);
        const auto add = [](int sum, const SharedNode& node) { return sum + node.gpus; };
        return fmt::format(
            "too few GPUs: role {} needs {}{}, but {}\nup to that role the job needs {}, and its nodes have {}{}\n"
            "lower nproc-per-node or nnodes, or give the role gpu-bind = \"none\" if it needs no GPU, or "
            "oversubscribe = true to share them",
            role.name, count_of(least, "GPU"), wanted > 1 ? fmt::format(" on each of {} nodes", wanted) : "",
            list_some(hosts), count_of(dealt_ + std::int64_t{least} * wanted, "GPU"),
            std::accumulate(nodes_.begin(), nodes_.end(), 0, add), takers_.empty() ? "" : "; " + list_some(takers_));
    }

private:
    struct NodeUse {
        std::set<int> taken;
        int roles = 0;
    };

    /// Where no node has a GPU, a role runs on CPUs, as any job does.
    [[nodiscard]] bool uses_gpus(const RoleRequest& role) const {
        return role.gpus_per_rank > 0 &&
               std::ranges::any_of(role.offers, [&](const NodeOffer& offer) { return nodes_[offer.node].gpus > 0; });
    }

    [[nodiscard]] std::vector<std::size_t> order_offers(const RoleRequest& role) const {
        std::vector<std::size_t> order(role.offers.size());
        std::iota(order.begin(), order.end(), 0);
        if (order_ == Order::packed && uses_gpus(role)) return order;
        std::ranges::sort(order, {},
                          [&](std::size_t index) { return std::pair{uses_[role.offers[index].node].roles, index}; });
        return order;
    }

    static std::vector<int> free_gpus(const NodeOffer& offer, const NodeUse& use) {
        std::vector<int> free = offer.gpus;
        std::erase_if(free, [&](int gpu) { return use.taken.contains(gpu); });
        return free;
    }

    /// Nothing if there is no room.
    [[nodiscard]] std::vector<int> choose(const RoleRequest& role, const NodeOffer& offer, const NodeUse& use) const {
        // The nodes of --launcher local are one machine, whose free GPUs they split evenly.
        const auto parts = std::ranges::count(role.offers, offer.node, &NodeOffer::node);
        const auto part_of = [&](std::ptrdiff_t count) {
            return count / parts / role.gpus_per_rank * role.gpus_per_rank;
        };
        std::ptrdiff_t needed = offer.needed.value_or(part_of(std::ssize(free_gpus(offer, uses_[offer.node]))));
        std::vector<int> gpus = free_gpus(offer, use);
        if (role.oversubscribe) {
            if (needed == 0) needed = std::max<std::ptrdiff_t>(part_of(std::ssize(offer.gpus)), 1);
            std::ranges::copy_if(offer.gpus, std::back_inserter(gpus),
                                 [&](int gpu) { return use.taken.contains(gpu); });
            needed = std::min(needed, std::ssize(gpus));
        }
        if (needed > std::ssize(gpus)) return {};
        gpus.resize(static_cast<std::size_t>(needed));
        return gpus;
    }

    /// Drops the nodes that earlier roles use, unless the role has no others.
    void leave_others_nodes(const RoleRequest& role, std::vector<NodeShare>& shares) const {
        const auto is_used = [&](const NodeShare& share) {
            const NodeUse& use = uses_[role.offers[share.offer].node];
            return uses_gpus(role) ? !use.taken.empty() : use.roles > 0;
        };
        if (!std::ranges::all_of(shares, is_used)) std::erase_if(shares, is_used);
    }

    void record(const RoleRequest& role, const std::vector<NodeShare>& shares) {
        std::int64_t count = 0;
        for (const NodeShare& share : shares) {
            NodeUse& use = uses_[role.offers[share.offer].node];
            for (const int gpu : share.gpus) count += use.taken.insert(gpu).second ? 1 : 0;
            ++use.roles;
        }
        dealt_ += count;
        if (count > 0) takers_.push_back(fmt::format("{} takes {}", role.name, count));
    }

    const std::vector<SharedNode>& nodes_;
    Order order_;
    std::vector<NodeUse> uses_;
    std::int64_t dealt_ = 0;
    std::vector<std::string> takers_;
};

}  // namespace

std::vector<std::vector<NodeShare>> place_roles(const std::vector<RoleRequest>& roles,
                                                const std::vector<SharedNode>& nodes) {
    std::string lack;
    // Small roles that spread out may leave no whole node for a large one.
    for (const Dealer::Order order : {Dealer::Order::spread, Dealer::Order::packed}) {
        Dealer dealer{nodes, order};
        std::vector<std::vector<NodeShare>> placed;
        for (const RoleRequest& role : roles) {
            std::vector<NodeShare> shares = dealer.deal(role);
            if (shares.empty()) break;
            placed.push_back(std::move(shares));
        }
        if (placed.size() == roles.size()) return placed;
        lack = dealer.describe_lack(roles[placed.size()]);
    }
    throw Failure{exit_code::bad_input, lack};
}

}  // namespace dlaunch
