#include "agent/sweep/claim_watch.hpp"

#include <cerrno>
#include <utility>

#include "common/net/user_socket.hpp"

namespace dlaunch {

void ClaimWatch::wait(const std::vector<Claim>& claims, Duration look_again, Callback changed) {
    changed_ = std::move(changed);
    auto earlier = std::exchange(connections_, {});
    for (const Claim& claim : claims) {
        if (auto kept = earlier.extract(claim.socket)) {
            connections_.insert(std::move(kept));
        } else if (UniqueFd socket = connect_abstract(claim.socket)) {
            auto connection = std::make_unique<Connection>(loop_, std::move(socket));
            connection->watch.when_readable([this, name = claim.socket] {
                connections_.erase(name);
                wake();
            });
            connections_[claim.socket] = std::move(connection);
        } else if (errno == ECONNREFUSED) {
            look_again = 10ms;  // It has ended since it was read.
        }
    }
    // One that ended during the caller's last look is not among the connections any more, and so was refused above.
    timer_.after(look_again, [this] { wake(); });
}

void ClaimWatch::wake() {
    timer_.cancel();
    if (changed_) std::exchange(changed_, nullptr)();
}

}  // namespace dlaunch
