#include "launcher/ctl/daemon_address.hpp"

#include "common/failure.hpp"
#include "common/net/daemon_list.hpp"
#include "common/net/leader_search.hpp"
#include "common/os/readiness.hpp"
#include "common/os/secret_file.hpp"

namespace dlaunch {
namespace {

/// How long a leader may say nothing before the other daemons are called.
constexpr Duration unremarkable_silence = 2s;
/// A wait for a key is silent for as long as it lasts, and thousands may wait.
constexpr Duration pause_beside_leader = 1s;

}  // namespace

std::optional<DaemonAddress> DaemonAddress::find(const DaemonFlags& flags, const Environment& environment) {
    const auto setting = [&](const std::string& flag, const char* variable) {
        return flag.empty() ? lookup(environment, variable).value_or("") : flag;
    };
    const std::string text = setting(flags.daemon, "DLAUNCH_DAEMON");
    if (text.empty()) return std::nullopt;
    DaemonAddress address;
    address.daemons_ = read_daemon_list(text, flags.daemon.empty() ? "DLAUNCH_DAEMON" : "--daemon");
    if (std::string secret =
            find_daemon_secret(setting(flags.secret_file.native(), "DLAUNCH_SECRET_FILE"), environment);
        !secret.empty()) {
        address.user_ = name_in_secret(secret);
        address.key_.emplace(std::move(secret));
    }
    return address;
}

BlockingLink DaemonAddress::connect(Service service, TimePoint deadline) const {
    BlockingLink::Securer secure;
    if (key_) secure = [key = *key_](int socket) { return key.secure_client(socket); };
    const Hello hello{.service = service};
    const Endpoint& first = daemons_.front();
    if (!fails_over()) return {first.host, first.port.value_or(default_daemon_port), hello, secure, deadline};

    const SocketAddress leader = find_leader(deadline);
    const auto waiter = [daemon = *this, leader](int socket, short events, TimePoint until) {
        return daemon.wait_for_leader(leader, socket, events, until);
    };
    return {leader, hello, secure, waiter, deadline};
}

SocketAddress DaemonAddress::find_leader(TimePoint deadline) const {
    EventLoop loop;
    LeaderSearch search{loop};
    std::optional<SocketAddress> leader;
    const auto found = [&](const Dialed& dialed) {
        leader = dialed.route.peer;
        loop.stop();
    };
    const auto failed = [&] {
        if (search.has_tried_all()) loop.stop();
    };
    // The store's greeting costs a daemon the least.
    search.start({.daemons = daemons_, .hello = {.service = Service::store}, .key = key_}, {found, failed});
    Timer timeout{loop};
    timeout.at(deadline, [&] { loop.stop(); });
    loop.run();
    if (leader) return *leader;
    throw LinkError{search.is_refused() ? LinkError::Kind::refused : LinkError::Kind::broken,
                    search.describe_failure()};
}

bool DaemonAddress::wait_for_leader(const SocketAddress& leader, int socket, short events, TimePoint deadline) const {
    if (becomes_ready(socket, events, std::min(deadline, Clock::now() + unremarkable_silence))) return true;
    if (Clock::now() >= deadline) return false;

    EventLoop loop;
    const auto stop = [&] { loop.stop(); };
    Watch watch{loop, socket};
    if (events == POLLIN) {
        watch.when_readable(stop);
    } else {
        watch.when_writable(stop);
    }
    Timer timeout{loop};
    timeout.at(deadline, stop);
    std::optional<SocketAddress> successor;
    const auto found = [&](const Dialed& dialed) {
        successor = dialed.route.peer;
        loop.stop();
    };
    LeaderSearch search{loop};
    search.start({.daemons = daemons_,
                  .hello = {.service = Service::store},
                  .key = key_,
                  .silent_leader = leader,
                  .longest_pause = pause_beside_leader},
                 {.found = found});
    loop.run();
    if (becomes_ready(socket, events, Clock::now())) return true;
    if (successor) throw LinkError{LinkError::Kind::broken, describe_succession(leader, *successor)};
    return false;
}

std::string DaemonAddress::name() const { return "rendezvousd at " + daemon_list_text(daemons_); }

}  // namespace dlaunch
