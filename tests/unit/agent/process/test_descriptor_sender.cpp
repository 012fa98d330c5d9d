#include <sys/socket.h>

#include <array>
#include <cstring>

#include "agent/process/descriptor_sender.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

void receive_some(int socket, std::string& bytes, std::vector<UniqueFd>& descriptors) {
    std::array<char, 65536> chunk{};
    iovec data{chunk.data(), chunk.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
    msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    const ssize_t got = ::recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
    REQUIRE(got > 0);
    bytes.append(chunk.data(), static_cast<std::size_t>(got));
    if (const cmsghdr* passed = CMSG_FIRSTHDR(&header)) {
        int descriptor = -1;
        std::memcpy(&descriptor, CMSG_DATA(passed), sizeof descriptor);
        descriptors.emplace_back(descriptor);
    }
}

}  // namespace

TEST_CASE("messages for a reader that is behind wait in order, each with its descriptor") {
    EventLoop loop;
    const auto sockets = make_socket_pair();
    int drains = 0;
    DescriptorSender sender{loop, sockets.first.get(), [&] { ++drains; }};
    std::string sent;
    for (const char letter : {'a', 'b', 'c'}) {
        const Pipe pipe = make_pipe();
        write_all(pipe.write.get(), {&letter, 1});
        const std::string message(4U << 20U, letter);
        sender.send(message, {pipe.read.get()});
        sent += message;
    }
    CHECK(sender.backed_up());

    std::string received;
    std::vector<UniqueFd> descriptors;
    Watch reader{loop, sockets.second.get()};
    while (received.size() < sent.size()) {
        reader.when_readable([&] { loop.stop(); });
        loop.run();
        receive_some(sockets.second.get(), received, descriptors);
    }
    CHECK((received == sent));
    std::string through_descriptors;
    for (const UniqueFd& pipe : descriptors) through_descriptors += read_all(pipe.get(), 8).value_or("");
    CHECK(through_descriptors == "abc");
    CHECK(drains == 1);
    CHECK_FALSE(sender.backed_up());
}
