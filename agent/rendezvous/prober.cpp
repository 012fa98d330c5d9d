#include "agent/rendezvous/prober.hpp"

#include <utility>

#include "common/text.hpp"

namespace dlaunch {
namespace {

/// Long enough for one lost SYN. Giving up costs only the library's own choice of network, not the job.
constexpr Duration library_timeout = 2500ms;

}  // namespace

Prober::Prober(EventLoop& loop, const Probe& order, const Address& daemon_address, const Survey& survey,
               std::function<void(const Probed&)> done)
    : loop_{loop},
      order_{order},
      hello_{.service = Service::probe, .job = order.token, .addresses = outward_addresses(survey.interfaces)},
      done_{std::move(done)},
      result_{order.attempt, order.stage, std::vector<std::string>(order.addresses.size())},
      own_picks_{survey.library_addresses},
      pending_{order.addresses.size()} {
    for (std::size_t index = 0; index < order.addresses.size(); ++index) {
        // Only --local-addr can make this a name.
        const std::string host =
            order.addresses[index] == address_as_given ? daemon_address.text() : order.addresses[index];
        lookups_.emplace_back(loop, host, [this, index, host](const Resolution& found) {
            if (!found.addresses.empty()) {
                try_address(index, found.addresses);
                return;
            }
            result_.errors[index] = fmt::format("{}, which does not resolve: {}", quote(host), found.error);
            finish_one();
        });
    }
}

void Prober::try_address(std::size_t index, const std::vector<Address>& addresses) {
    DialPlan plan{.hello = hello_};
    for (const Address& address : addresses) plan.targets.push_back({address, order_.port});
    dialers_.emplace_back(loop_, std::move(plan), [this, index](Dialed dialed) {
        if (dialed.link) {
            sources_[order_.addresses[index]] = dialed.route.local.address;
        } else {
            result_.errors[index] = describe(dialed.errors);
        }
        finish_one();
    });
}

/// A handshake from this node's pick to the first node's shows that each can reach the other.
void Prober::try_library(int library, const std::string& own_pick, const std::string& first_pick) {
    const auto source = Address::parse(own_pick);
    const auto target = Address::parse(first_pick);
    if (!source || !target || source_towards(first_pick) == source) return;
    ++pending_;
    dialers_.emplace_back(
        loop_,
        DialPlan{.targets = {{*target, order_.port}}, .hello = hello_, .source = source, .timeout = library_timeout},
        [this, library](Dialed dialed) {
            if (!dialed.link) result_.stranded_libraries.push_back(library);
            finish_one();
        });
}

void Prober::finish_one() {
    if (--pending_ > 0) return;
    // Libraries come second, since their path is usually the one that has just been proven.
    const std::vector<std::string> own_picks = std::exchange(own_picks_, {});
    for (std::size_t library = 0; library < std::min(order_.library_addresses.size(), own_picks.size()); ++library) {
        try_library(static_cast<int>(library), own_picks[library], order_.library_addresses[library]);
    }
    if (pending_ == 0) std::function{done_}(Probed{result_});
}

std::optional<Address> Prober::source_towards(const std::string& address) const {
    const auto found = sources_.find(address);
    return found == sources_.end() ? std::nullopt : std::optional{found->second};
}

}  // namespace dlaunch
