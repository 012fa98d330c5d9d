#include "agent/ssh/tunnel.hpp"

#include <algorithm>
#include <utility>

#include "common/overloaded.hpp"

namespace dlaunch {

UniqueFd Tunnel::attach(ChannelId id) {
    auto [own, other] = make_socket_pair();
    set_nonblocking(other.get());
    channels_.try_emplace(id, loop_, std::move(own))
        .first->second.stream.start({.data = [this, id](std::string_view bytes) { return pass_on(id, bytes); },
                                     .closed = [this, id](const Transfer&) { close(id); },
                                     .drained = [this, id] { settle(id); }});
    return std::move(other);
}

void Tunnel::receive(const SessionMessage& message) {
    const auto find = [this](ChannelId id) {
        const auto found = channels_.find(id);
        return found == channels_.end() ? nullptr : &found->second;
    };
    std::visit(Overloaded{[&](const ChannelData& data) {
                              Connection* channel = find(data.channel);
                              if (channel == nullptr) return;
                              if (data.bytes.size() > window_bytes - channel->owed) {
                                  close(data.channel);
                                  return;
                              }
                              channel->owed += static_cast<std::uint32_t>(data.bytes.size());
                              channel->stream.send(data.bytes);
                              settle(data.channel);
                          },
                          [&](const ChannelCredit& credit) {
                              Connection* channel = find(credit.channel);
                              if (channel == nullptr) return;
                              channel->credit += std::min(credit.bytes, window_bytes - channel->credit);
                              channel->stream.resume();
                          },
                          [&](const ChannelClosed& closed) {
                              Connection* channel = find(closed.channel);
                              if (channel == nullptr) return;
                              channel->draining = true;
                              settle(closed.channel);
                          },
                          [](const auto&) {}},
               message);
}

void Tunnel::close_all() {
    while (!channels_.empty()) close(channels_.begin()->first);
}

std::size_t Tunnel::pass_on(ChannelId id, std::string_view bytes) {
    Connection& channel = channels_.at(id);
    const std::string_view part = bytes.substr(0, channel.credit);
    channel.credit -= static_cast<std::uint32_t>(part.size());
    if (channel.credit == 0) channel.stream.pause();
    if (!part.empty()) send_(ChannelData{id, std::string{part}});
    return part.size();
}

void Tunnel::settle(ChannelId id) {
    Connection& channel = channels_.at(id);
    if (channel.stream.unsent() > 0) return;
    if (channel.draining) {
        channels_.erase(id);
    } else if (channel.owed >= window_bytes / 4) {
        send_(ChannelCredit{id, std::exchange(channel.owed, 0)});
    }
}

void Tunnel::close(ChannelId id) {
    channels_.erase(id);
    send_(ChannelClosed{id});
}

}  // namespace dlaunch
