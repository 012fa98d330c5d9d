#include "agent/call_relay.hpp"

#include <sys/socket.h>

#include <cstring>
#include <optional>
#include <utility>

#include "common/failure.hpp"
#include "common/net/user_socket.hpp"
#include "common/os/random.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {
namespace {

/// Twice the pieces in which python/dlaunch sends.
constexpr std::size_t call_frame_limit = 1U << 20U;

/// Only the relay that wrote an origin reads it, so its byte order does not matter.
std::string with_origin(std::string_view request, std::uint64_t origin) {
    return std::string{request}.append(reinterpret_cast<const char*>(&origin), sizeof origin);
}

std::optional<std::uint64_t> take_origin(std::string_view& reply) {
    std::uint64_t origin = 0;
    if (reply.size() < sizeof origin) return std::nullopt;
    std::memcpy(&origin, reply.substr(reply.size() - sizeof origin).data(), sizeof origin);
    reply.remove_suffix(sizeof origin);
    return origin;
}

void send_as_frame(Link& link, std::string_view body) {
    std::string frame = std::string(frame_header_bytes, '\0').append(body);
    seal_frame(frame);
    link.send(frame);
}

UniqueFd listen_for_ranks(const std::string& name) {
    UniqueFd socket = listen_abstract(name, SOMAXCONN);
    if (!socket) throw_errno("open a socket for the ranks on {}", this_host());
    return socket;
}

UniqueFd connect_to_caller(const std::string& name) {
    UniqueFd socket = connect_abstract(name);
    if (!socket || !pid_of_own_peer(socket.get()))
        reject_input("no Python of yours listens at {} on {}; --python-call is for dlaunch.run", quote(name),
                     this_host());
    return socket;
}

}  // namespace

RankRelay::RankRelay(EventLoop& loop, std::function<void(const CallFrame&)> send_request)
    : loop_{loop},
      send_request_{std::move(send_request)},
      socket_name_{"dlaunch-call-" + random_hex(16)},
      listener_{loop, listen_for_ranks(socket_name_), {[this](UniqueFd socket) { accept(std::move(socket)); }}} {}

void RankRelay::accept(UniqueFd socket) {
    if (!pid_of_own_peer(socket.get())) return;
    const std::uint64_t id = ++last_id_;
    Link& link = *(ranks_[id] = std::make_unique<Link>(loop_, std::move(socket)));
    link.start(call_frame_limit,
               {.frame = [this, id](std::string_view request) { send_request_({with_origin(request, id)}); },
                .closed = [this, id](const Transfer&) { ranks_.erase(id); }});
}

void RankRelay::pass_reply(const CallFrame& reply) {
    std::string_view body = reply.bytes;
    const auto rank = ranks_.find(take_origin(body).value_or(0));
    if (rank != ranks_.end()) send_as_frame(*rank->second, body);
}

CallerRelay::CallerRelay(EventLoop& loop, const std::string& socket_name,
                         std::function<void(std::uint64_t, const CallFrame&)> send_reply)
    : caller_{loop, connect_to_caller(socket_name)} {
    const auto frame = [send_reply = std::move(send_reply)](std::string_view reply) {
        if (const auto agent = take_origin(reply)) send_reply(*agent, {std::string{reply}});
    };
    // The caller hangs up only as it dies, and then --stop-with-parent ends the job.
    caller_.start(call_frame_limit, {.frame = frame, .closed = [](const Transfer&) {}});
}

void CallerRelay::pass_request(std::uint64_t agent, const CallFrame& request) {
    send_as_frame(caller_, with_origin(request.bytes, agent));
}

}  // namespace dlaunch
