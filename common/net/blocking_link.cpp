#include "common/net/blocking_link.hpp"

#include <netdb.h>

#include <array>

#include "common/failure.hpp"
#include "common/net/socket.hpp"
#include "common/os/readiness.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {
namespace {

using enum LinkError::Kind;

/// Not Asio's resolver: libdlaunch goes into users' programs, which may have another version of Boost.
std::vector<Address> addresses_of(const std::string& host) {
    if (const auto numeric = Address::parse(host)) return {*numeric};
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (const int error = ::getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0)
        throw LinkError{LinkError::Kind::refused, error == EAI_SYSTEM ? error_text(errno) : ::gai_strerror(error)};
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner{first, ::freeaddrinfo};
    std::vector<Address> addresses;
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
        if (const auto found = SocketAddress::from(entry->ai_addr)) addresses.push_back(found->address);
    }
    return addresses;
}

UniqueFd connect_to(const std::vector<Address>& addresses, std::uint16_t port, const BlockingLink::Waiter& waiter,
                    TimePoint deadline) {
    int cause = 0;
    for (const Address& address : addresses) {
        UniqueFd socket = begin_connect({address, port});
        cause = errno;
        if (socket) cause = waiter(socket.get(), POLLOUT, deadline) ? connect_error(socket.get()) : ETIMEDOUT;
        if (cause == 0) return socket;
    }
    throw LinkError{broken, error_text(cause)};
}

}  // namespace

BlockingLink::BlockingLink(UniqueFd socket)
    : socket_{std::move(socket)}, transport_{std::make_unique<Transport>(socket_.get())}, waiter_{becomes_ready} {}

BlockingLink::BlockingLink(const std::string& host, std::uint16_t port, const Hello& hello, const Securer& secure,
                           TimePoint deadline)
    : BlockingLink{connect_to(addresses_of(host), port, becomes_ready, deadline)} {
    greet(host, hello, secure, deadline);
}

BlockingLink::BlockingLink(const SocketAddress& address, const Hello& hello, const Securer& secure, Waiter waiter,
                           TimePoint deadline)
    : BlockingLink{connect_to({address.address}, address.port, waiter, deadline)} {
    waiter_ = std::move(waiter);
    greet(address.address.text(), hello, secure, deadline);
}

void BlockingLink::greet(const std::string& host, const Hello& hello, const Securer& secure, TimePoint deadline) {
    if (secure) transport_ = secure(socket_.get());
    send(fmt::format("{}{}", secure ? "" : plain_preamble, encode_own_hello(hello)), deadline);
    const auto answer = decode_answer(receive(deadline), hello, host);
    if (answer && std::holds_alternative<Refusal>(*answer))
        throw LinkError{refused, printable(std::get<Refusal>(*answer).reason, 1000)};
    if (!answer || !std::holds_alternative<Welcome>(*answer))
        throw LinkError{refused, "another kind of server answers there"};
}

void BlockingLink::recover_from(const Transfer& transfer, TimePoint deadline) {
    using Status = Transfer::Status;
    if (transfer.status == Status::moved) return;
    if (transfer.status == Status::key_refused)
        throw LinkError{refused, std::string{key_refused_advice} + transfer.error};
    if (transfer.status == Status::ended || transfer.status == Status::broken) throw LinkError{broken, transfer.error};
    if (!waiter_(socket_.get(), transfer.status == Status::needs_read ? POLLIN : POLLOUT, deadline))
        throw LinkError{timed_out, "it does not answer"};
}

void BlockingLink::send(std::string_view frame, TimePoint deadline) {
    while (!frame.empty()) {
        const Transfer result = transport_->write(frame);
        recover_from(result, deadline);
        frame.remove_prefix(result.bytes);
    }
}

std::string BlockingLink::receive(TimePoint deadline) {
    std::array<char, 16384> buffer{};
    while (true) {
        std::string_view rest = unread_;
        if (const auto frame = take_frame(rest)) {
            std::string body{*frame};
            unread_.erase(0, unread_.size() - rest.size());
            return body;
        }
        if (frame_length(rest).value_or(0) > 2 * store_limit::message_bytes)
            throw LinkError{refused, "its reply is malformed"};
        const Transfer result = transport_->read(buffer);
        recover_from(result, deadline);
        unread_.append(buffer.data(), result.bytes);
    }
}

StoreReply ask_store(BlockingLink& link, const StoreRequest& request, TimePoint deadline) {
    link.send(encode_store(request), deadline);
    std::string body = link.receive(deadline);
    while (is_later_store_message(body)) body = link.receive(deadline);
    auto message = decode_store(body);
    auto* reply = message ? std::get_if<StoreReply>(&*message) : nullptr;
    if (reply == nullptr || reply->id != request.id) throw LinkError{refused, "its reply is malformed"};
    return std::move(*reply);
}

}  // namespace dlaunch
