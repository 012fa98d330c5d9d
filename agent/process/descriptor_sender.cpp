#include "agent/process/descriptor_sender.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace dlaunch {

namespace {

/// Returns how many bytes are done with. The descriptors go with the first of them.
std::size_t send_some(int socket, std::string& bytes, const std::vector<int>& descriptors) {
    const std::size_t size = std::min(descriptors.size(), most_passed_descriptors) * sizeof(int);
    iovec data{bytes.data(), bytes.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(most_passed_descriptors * sizeof(int))> control{};
    msghdr header{.msg_iov = &data,
                  .msg_iovlen = 1,
                  .msg_control = control.data(),
                  .msg_controllen = size > 0 ? CMSG_SPACE(size) : 0};
    if (cmsghdr* passed = CMSG_FIRSTHDR(&header)) {
        passed->cmsg_level = SOL_SOCKET;
        passed->cmsg_type = SCM_RIGHTS;
        passed->cmsg_len = CMSG_LEN(size);
        std::memcpy(CMSG_DATA(passed), descriptors.data(), size);
    }
    const ssize_t sent = ::sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent >= 0) return static_cast<std::size_t>(sent);
    if (errno == EAGAIN || errno == EINTR) return 0;
    return descriptors.empty() ? bytes.size() : send_some(socket, bytes, {});
}

}  // namespace

DescriptorSender::DescriptorSender(EventLoop& loop, int socket, Callback drained)
    : socket_{socket}, watch_{loop, socket}, drained_{std::move(drained)} {}

void DescriptorSender::send(std::string bytes, const std::vector<int>& descriptors) {
    const std::size_t sent = backed_up() ? 0 : send_some(socket_, bytes, descriptors);
    if (sent == bytes.size()) return;
    Message& rest = waiting_.emplace_back(Message{bytes.substr(sent)});
    for (const int descriptor : sent == 0 ? descriptors : std::vector<int>{})
        rest.descriptors.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
    watch_.when_writable([this] { send_waiting(); });
}

void DescriptorSender::send_waiting() {
    for (; !waiting_.empty(); waiting_.pop_front()) {
        Message& message = waiting_.front();
        std::vector<int> descriptors(message.descriptors.size());
        std::ranges::transform(message.descriptors, descriptors.begin(), &UniqueFd::get);
        const std::size_t sent = send_some(socket_, message.bytes, descriptors);
        if (sent == message.bytes.size()) continue;
        if (sent > 0) message = {message.bytes.substr(sent)};
        watch_.when_writable([this] { send_waiting(); });
        return;
    }
    if (drained_) drained_();
}

}  // namespace dlaunch
