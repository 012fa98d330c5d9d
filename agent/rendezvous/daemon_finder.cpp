#include "agent/rendezvous/daemon_finder.hpp"

#include <algorithm>

#include "agent/node/descriptor_needs.hpp"
#include "common/failure.hpp"
#include "common/net/daemon_list.hpp"
#include "common/net/interfaces.hpp"
#include "common/net/name_lookup.hpp"
#include "common/os/await.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

using enum Rendezvous::Hosting;

/// Peers that a scheduler starts are only milliseconds apart; those that people start may be minutes.
constexpr Duration shortest_pause = 2ms;
constexpr Duration longest_pause = 500ms;
constexpr std::ptrdiff_t most_names_at_once = 32;
constexpr Duration longest_leader_silence = leader_heartbeat_interval + 1s;

/// With jitter, which keeps thousands of agents from calling in step.
TimePoint end_of_pause(Duration pause) {
    return Clock::now() + pause + Duration{random_below(static_cast<std::uint32_t>(pause.count() / 2 + 1))};
}

}  // namespace

DaemonFinder::DaemonFinder(EventLoop& loop, const AgentSpec& spec, std::optional<Key> key, OpenTunnel tunnel,
                           Handlers handlers)
    : loop_{loop},
      spec_{spec},
      key_{std::move(key)},
      tunnel_{std::move(tunnel)},
      handlers_{std::move(handlers)},
      search_{loop},
      next_step_{loop} {}

void DaemonFinder::find() {
    next_step_.cancel();
    leader_search_.stop();
    if (spec_.rendezvous.daemons.empty()) {
        search_.start(spec_.rendezvous.etcd ? search_through_etcd() : search());
    } else {
        next_step_.at(found_elsewhere_ ? *found_elsewhere_ + longest_pause : TimePoint{}, [this] { find_leader(); });
    }
}

void DaemonFinder::stop() {
    search_.cancel();
    next_step_.cancel();
    leader_search_.stop();
    successor_.reset();
}

void DaemonFinder::heard_from_daemon() {
    if (spec_.rendezvous.daemons.empty()) return;
    leader_search_.stop();
    next_step_.after(std::min(longest_leader_silence, spec_.heartbeat_timeout / 2), [this] { look_for_successor(); });
}

void DaemonFinder::find_leader() {
    if (successor_) {
        use_dialed(std::move(*successor_));
        return;
    }
    const auto failed = [this] {
        handlers_.failed(leader_search_.describe_failure(),
                         leader_search_.is_refused() ? DialFailure::refused : DialFailure::passing);
    };
    leader_search_.start({.daemons = spec_.rendezvous.daemons, .hello = hello(), .key = key_},
                         {.found = [this](Dialed dialed) { use_dialed(std::move(dialed)); }, .failed = failed});
}

void DaemonFinder::use_dialed(Dialed dialed) {
    stop();
    reached_ = dialed.route.peer;
    found_elsewhere_ = Clock::now();
    bind_error_.clear();
    offered_port_.reset();
    heard_from_daemon();
    handlers_.found(std::move(dialed.link), dialed.welcome);
}

void DaemonFinder::look_for_successor() {
    const auto found = [this](Dialed dialed) {
        const std::string why = describe_succession(reached_, dialed.route.peer);
        successor_ = std::move(dialed);
        handlers_.superseded(why);
    };
    leader_search_.start(
        {.daemons = spec_.rendezvous.daemons, .hello = hello(), .key = key_, .silent_leader = reached_},
        {.found = found});
}

Hello DaemonFinder::hello() const {
    return {.service = Service::membership, .job = spec_.job_id, .needs = spec_.needs};
}

Async<> DaemonFinder::search() {
    const Rendezvous& rendezvous = spec_.rendezvous;
    if (rendezvous.hosting == alone || rendezvous.hosting == here) {
        if (try_to_embed()) {
            use_embedded();
        } else {
            handlers_.failed(bind_error_, DialFailure::refused);
        }
        co_return;
    }
    // A daemon that takes calls and drops them at once must not be called without a pause.
    if (found_elsewhere_) co_await sleep_until(loop_, *found_elsewhere_ + longest_pause);
    for (Duration pause = shortest_pause;; pause = std::min(pause * 3 / 2, longest_pause)) {
        if (rendezvous.hosting == first_node) try_to_embed();
        Resolution found;
        if (!tunnel_) found = co_await look_up_all(loop_, rendezvous.hosts);
        endpoint_is_here_ = may_embed_at(found.addresses);
        if (endpoint_is_here_ && try_to_embed()) {
            use_embedded();
            co_return;
        }
        DialPlan plan = plan_dial(found.addresses);
        Dialed dialed = co_await dial(loop_, std::move(plan));
        if (!dialed.link && may_be_on_second_network(dialed.errors)) {
            Dialed by_name = co_await dial_by_host_names();
            if (by_name.link) dialed = std::move(by_name);
        }
        if (dialed.link) {
            use_dialed(std::move(dialed));
            co_return;
        }
        if (dialed.errors.empty()) {
            handlers_.failed(found.error, DialFailure::passing);
        } else {
            report_failure(dialed.errors);
        }
        co_await sleep_until(loop_, end_of_pause(pause));
    }
}

Async<> DaemonFinder::search_through_etcd() {
    using enum EtcdMeeting::Answer::Kind;
    if (embedded_) {
        use_embedded();
        co_return;
    }
    // A job has one daemon for life, so a peer that has met it needs etcd no more.
    while (found_elsewhere_) {
        co_await sleep_until(loop_, end_of_pause(longest_pause));
        DialPlan plan{.targets = {reached_}, .hello = hello(), .key = key_};
        Dialed dialed = co_await dial(loop_, std::move(plan));
        if (dialed.link) {
            use_dialed(std::move(dialed));
            co_return;
        }
        report_failure(dialed.errors);
    }
    EtcdMeeting* meeting = prepare_meeting();
    if (meeting == nullptr) co_return;
    for (Duration pause = 20ms;; pause = std::min(pause * 2, longest_pause)) {
        const EtcdMeeting::Answer answer = co_await meeting->ask();
        if (answer.kind == own) break;
        if (answer.kind == other) {
            co_await call_first_peer(answer.first);
        } else {
            handlers_.failed(answer.error, answer.kind == refused ? DialFailure::refused : DialFailure::passing);
        }
        if (found_elsewhere_) co_return;
        co_await sleep_until(loop_, end_of_pause(pause));
    }
    meeting->hold();
    if (spec_.recovery.expects_losses() && spec_.verbosity >= 0) {
        handlers_.warn(fmt::format(
            "{} came first and has the job's daemon, so the job cannot outlive this node; with --daemon it could",
            this_host()));
    }
    embed(std::move(offered_port_));
    use_embedded();
}

EtcdMeeting* DaemonFinder::prepare_meeting() {
    const std::optional<EtcdPlace>& place = spec_.rendezvous.etcd;
    if (meeting_ || !place) return meeting_ ? &*meeting_ : nullptr;
    offered_port_ = listen_on({Address{}, 0});
    if (!offered_port_) {
        const int cause = errno;
        handlers_.failed(fmt::format("cannot listen on {}: {}", this_host(), error_text(cause)), DialFailure::refused);
        return nullptr;
    }
    FirstPeer own{this_host(), outward_addresses(list_interfaces()), local_address(offered_port_.get()).port};
    if (!spec_.local_address.empty()) own.addresses.insert(own.addresses.begin(), spec_.local_address);
    return &meeting_.emplace(loop_, *place, spec_.job_id, own, handlers_.warn);
}

Async<> DaemonFinder::call_first_peer(FirstPeer first) {
    if (first.host == this_host()) extend(first.addresses, {Address::loopback().text(), "::1"});
    const Resolution found = co_await look_up_all(loop_, first.addresses);
    DialPlan plan{.hello = hello(), .key = key_};
    for (const Address& address : found.addresses) plan.targets.push_back({address, first.port});
    Dialed dialed = co_await dial(loop_, std::move(plan));
    if (dialed.link && !dialed.welcome.standing) {
        use_dialed(std::move(dialed));
        co_return;
    }
    // Until the key of a dead peer has gone, its port may be another program's, whose answer means nothing.
    const bool refused = std::ranges::any_of(dialed.errors, &DialError::refused);
    refused_since_ = refused ? std::min(refused_since_, Clock::now()) : never;
    const bool is_final = refused && Clock::now() > refused_since_ + meeting_lease + 2s;
    handlers_.failed(fmt::format("that is on {}: {}{}", printable(first.host),
                                 dialed.errors.empty() ? "no peer answers at its addresses" : describe(dialed.errors),
                                 refused ? "" : "; if it has died, etcd soon forgets it, and another takes over"),
                     is_final ? DialFailure::refused : DialFailure::passing);
}

void DaemonFinder::when_free_to_exit(Callback done) {
    if (meeting_) done = [&meeting = *meeting_, exit = std::move(done)] { meeting.leave(exit); };
    if (embedded_) {
        embedded_->daemon().when_verdict_delivered(std::move(done));
    } else {
        done();
    }
}

bool DaemonFinder::may_be_on_second_network(const std::vector<DialError>& errors) const {
    const Rendezvous& rendezvous = spec_.rendezvous;
    return !key_ && !rendezvous.allocation.empty() && rendezvous.ports.size() == 1 &&
           std::ranges::any_of(errors, &DialError::refused);
}

Async<Dialed> DaemonFinder::dial_by_host_names() {
    const std::vector<std::string>& hosts = spec_.rendezvous.allocation;
    Dialed dialed;
    for (auto next = hosts.begin(); next != hosts.end() && !dialed.link;) {
        // The daemon is nearly always on the first, and then the others need not be looked up.
        const auto count = next == hosts.begin() ? 1 : std::min(hosts.end() - next, most_names_at_once);
        const std::vector<std::string> group{next, next + count};
        next += count;
        const Resolution found = co_await look_up_all(loop_, group);
        DialPlan plan = plan_dial(found.addresses);
        dialed = co_await dial(loop_, std::move(plan));
    }
    co_return dialed;
}

bool DaemonFinder::may_embed_at(const std::vector<Address>& addresses) const {
    if (spec_.rendezvous.hosting == elsewhere) return false;
    const std::vector<Interface> interfaces = list_interfaces();
    const auto is_own = [&](const Address& address) { return is_own_address(interfaces, address); };
    return spec_.rendezvous.hosts.front() == this_host() || std::ranges::any_of(addresses, is_own);
}

DialPlan DaemonFinder::plan_dial(const std::vector<Address>& addresses) const {
    DialPlan plan{.hello = hello(), .key = key_, .tunnel = tunnel_};
    for (const std::uint16_t port : spec_.rendezvous.ports) {
        for (const Address& address : addresses) plan.targets.push_back({address, port});
    }
    return plan;
}

void DaemonFinder::report_failure(const std::vector<DialError>& errors) const {
    const std::string why = describe(errors);
    // Where there is a choice of ports, a refusal may come from another job that got there first.
    if (spec_.rendezvous.ports.size() == 1 && std::ranges::any_of(errors, &DialError::refused)) {
        handlers_.failed(why, DialFailure::refused);
        return;
    }
    handlers_.failed(
        bind_error_.empty() ? why : fmt::format("{}; {}", bind_error_, why),
        std::ranges::all_of(errors, &DialError::nobody_listens) ? DialFailure::nobody_listens : DialFailure::passing);
}

bool DaemonFinder::try_to_embed() {
    if (embedded_ || found_elsewhere_) return embedded_.has_value();
    const Rendezvous& rendezvous = spec_.rendezvous;
    UniqueFd socket;
    for (const std::uint16_t port : rendezvous.ports) {
        socket = listen_on({Address{}, port});
        if (socket) break;
        const int cause = errno;
        bind_error_ = fmt::format("cannot listen on port {} of {}: {}", port, this_host(), error_text(cause));
    }
    if (!socket && rendezvous.hosting != alone) return false;
    embed(std::move(socket));
    return true;
}

void DaemonFinder::embed(UniqueFd socket) {
    const Rendezvous& rendezvous = spec_.rendezvous;
    bind_error_.clear();
    // A caller proves that the address leads here, whatever it looks like from inside.
    const auto on_client = [this] {
        if (!search_.running()) return;
        stop();
        next_step_.soon([this] { use_embedded(); });
    };
    embedded_.emplace(
        loop_, std::move(socket), key_,
        Daemon::Options{.only_job = spec_.job_id, .expected_hosts = rendezvous.allocation, .on_client = on_client},
        handlers_.warn);
    if (!key_ && rendezvous.hosting != alone && !rendezvous.allocation.empty())
        embedded_->admit_only(rendezvous.allocation);
}

void DaemonFinder::use_embedded() {
    stop();
    try {
        // An elastic job may never reach its largest size.
        const int members = spec_.recovery.elastic() ? spec_.recovery.least_members : spec_.members;
        require_descriptors({.for_agents = members - 1});
    } catch (const Failure& failure) {
        handlers_.failed(failure.what(), DialFailure::refused);
        return;
    }
    if (embedded_) handlers_.found(embedded_->daemon().connect_within_process(), {.features = own_features()});
}

std::string describe_daemon(const Rendezvous& rendezvous) {
    if (rendezvous.hosting == alone || rendezvous.hosts.empty()) return "the job's daemon";
    if (rendezvous.etcd) return fmt::format("the first peer that etcd at {} names", etcd_urls_text(*rendezvous.etcd));
    if (!rendezvous.daemons.empty()) return "the job's daemon at " + daemon_list_text(rendezvous.daemons);
    const std::string& host = rendezvous.hosts.front();
    return fmt::format("{} at {}", rendezvous.at_first_node ? "node rank 0" : "the job's daemon",
                       printable(rendezvous.ports.size() == 1 ? host_and_port(host, rendezvous.ports.front()) : host));
}

}  // namespace dlaunch
