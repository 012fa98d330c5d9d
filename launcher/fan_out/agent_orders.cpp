#include "launcher/fan_out/agent_orders.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "agent/io/stdin_reader.hpp"
#include "common/failure.hpp"
#include "common/net/interfaces.hpp"
#include "common/net/socket.hpp"
#include "common/os/exec.hpp"
#include "common/os/logical_path.hpp"
#include "common/os/random.hpp"
#include "common/protocol/codec.hpp"
#include "common/protocol/frame.hpp"
#include "launcher/plan/message_limits.hpp"

namespace dlaunch {
namespace {

/// What a pipe holds. A ticket is written to one before its reader starts.
constexpr std::size_t pipe_bytes = 64U << 10U;

unsigned current_umask() {
    const mode_t mask = ::umask(0);
    ::umask(mask);
    return mask;
}

/// Throws if an agent would hang up on this order, which would look like the loss of its node.
void check_launch_size(Launch launch) {
    launch.phases = {{std::string(64, ' '), 0}};  // Room for what is filled in as it is sent.
    const std::string frame = encode_launch(launch);
    const std::string_view body = std::string_view{frame}.substr(frame_header_bytes);
    if (body.size() <= launch_frame_limit && decode_launch(body)) return;
    reject_input(
        "the options, the program's arguments and the environment are too much to send to a node: the limits are {} "
        "MiB, and {} words, variables and list items; pass some in a file",
        launch_frame_limit >> 20U, codec::most_message_items);
}

}  // namespace

Features needs_of_agents(const AgentSpec& spec) {
    Features needs = spec.needs;
    if (!spec.directory.empty()) needs.emplace_back("--chdir");
    if (spec.detached) needs.emplace_back("--detach");
    if (spec.program.kind == Program::Kind::python_call) needs.emplace_back("--python-call");
    if (!spec.setup.empty()) needs.emplace_back("--setup");
    if (!spec.wrapper.words.empty()) needs.emplace_back("--wrap");
    if (!spec.rendezvous.daemons.empty()) needs.emplace_back("--daemon-list");
    if (spec.waits_for_gpus) needs.emplace_back("--wait-for-gpus");
    return needs;
}

AgentOrders::AgentOrders(const Plan& plan, const Environment& environment)
    : plan_{plan},
      executable_{own_executable()},
      ticket_{plan.spec.job_id, random_hex(32), this_host()},
      launch_id_{random_hex(16)} {
    const ForwardedEnvironment forwarded = sort_for_forwarding(environment);
    launch_ = {.environment = to_assignments(forwarded.overriding),
               .fallback_environment = to_assignments(forwarded.fallback),
               .directory = name_working_directory(lookup(environment, "PWD").value_or("")),
               .umask = current_umask(),
               .has_input = has_input(),
               .terminal = find_terminal()};
    if (plan.starter != &local_starter) ticket_.addresses = outward_addresses(list_interfaces());

    if (!plan.starter->needs_ticket_file) {
        constexpr std::size_t port_bytes = 2;  // What the port adds, once it is open.
        check_fits_message(
            "the job's id (--rdzv-id)", ticket_.job_id,
            std::max(encode_launch(ticket(false)).size(), encode_launch(ticket(true)).size()) + port_bytes, pipe_bytes);
    }
    // Nodes' orders differ in length only by their lists of GPUs, and by a few numbers.
    const auto longest = std::ranges::max_element(plan.hosts, {}, [](const Host& host) { return host.gpus.size(); });
    check_launch_size(launch(static_cast<int>(longest - plan.hosts.begin()), plan.spec.join_timeout));
}

UniqueFd AgentOrders::open_port() {
    // A user who pins the store's port has a firewall to get through, and needs to know this port too.
    // One who expected no launcher has not set that port aside, and may have given it to the next job of a sweep.
    const auto pinned = plan_.was_alone || plan_.chose_master_port ? std::nullopt : plan_.spec.master_port;
    const bool local = plan_.starter == &local_starter;
    const Address address = local ? Address::loopback() : Address{};
    UniqueFd socket = pinned && !local ? listen_on({address, static_cast<std::uint16_t>(*pinned + 1)}) : UniqueFd{};
    if (!socket) socket = listen_on({address, 0});
    if (!socket) throw_errno("open a port for the agents on {}", this_host());
    ticket_.port = local_address(socket.get()).port;
    return socket;
}

LaunchTicket AgentOrders::ticket(bool direct) const {
    LaunchTicket ticket = ticket_;
    if (direct || ticket.addresses.empty()) ticket.addresses = {Address::loopback().text(), "::1"};
    return ticket;
}

Launch AgentOrders::launch(int node, Duration join_timeout) const {
    Launch launch = launch_;
    launch.spec = spec_for_node(plan_, node);
    launch.spec.join_timeout = join_timeout;
    launch.spec.launch = launch_id_;
    return launch;
}

}  // namespace dlaunch
