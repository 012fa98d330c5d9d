#include "agent/rendezvous/socket_owner.hpp"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>

namespace dlaunch {

SocketOwners::SocketOwners(const SocketAddress& own_listener)
    : netlink_{::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG)} {
    const Address nobody = own_listener.address.is_v4() ? Address::any_v4() : Address{};
    if (!owner(own_listener, {nobody, 0})) netlink_.reset();
}

std::optional<uid_t> SocketOwners::owner_of_peer(const Route& route) const { return owner(route.peer, route.local); }

std::optional<uid_t> SocketOwners::owner(const SocketAddress& local, const SocketAddress& remote) const {
    if (netlink_.get() < 0) return std::nullopt;
    struct Request {
        nlmsghdr header;
        inet_diag_req_v2 body;
    };
    Request request{
        .header = {.nlmsg_len = sizeof(Request), .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST}};
    const bool v4 = local.address.is_v4();
    const std::size_t size = v4 ? 4 : 16;
    inet_diag_sockid& id = request.body.id;
    request.body.sdiag_family = v4 ? AF_INET : AF_INET6;
    request.body.sdiag_protocol = IPPROTO_TCP;
    request.body.idiag_states = ~0U;
    id.idiag_sport = htons(local.port);
    id.idiag_dport = htons(remote.port);
    std::memcpy(&id.idiag_src, &local.address.bytes()[16 - size], size);
    std::memcpy(&id.idiag_dst, &remote.address.bytes()[16 - size], size);
    id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;

    // The kernel answers an exact lookup before send() returns.
    struct Reply {
        nlmsghdr header;
        inet_diag_msg body;
    } reply{};
    if (::send(netlink_.get(), &request, sizeof request, 0) < 0 ||
        ::recv(netlink_.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply) {
        return std::nullopt;
    }
    // Failing an exact match it returns a listener on that port; and a closed socket shows as root's, with no inode.
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY || reply.body.id.idiag_dport != id.idiag_dport ||
        reply.body.idiag_inode == 0) {
        return std::nullopt;
    }
    return reply.body.idiag_uid;
}

}  // namespace dlaunch
