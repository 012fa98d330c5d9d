#include <poll.h>

#include <algorithm>
#include <array>

#include "common/environment.hpp"
#include "common/failure.hpp"
#include "common/frame.hpp"
#include "common/greeting.hpp"
#include "common/socket.hpp"
#include "common/store_messages.hpp"
#include "common/transport.hpp"
#include "dlaunch/store.hpp"

namespace dlaunch {
namespace {

/// How long a store may take beyond the wait that it was asked for.
constexpr Duration patience = 60s;

bool ready(int socket, short event, TimePoint deadline) {
    pollfd wanted{socket, event, 0};
    int result = 0;
    while ((result = ::poll(&wanted, 1, poll_timeout(deadline))) < 0 && errno == EINTR) {
    }
    return result > 0;
}

}  // namespace

class StoreClient::Connection {
public:
    Connection(const std::string& host, std::uint16_t port);
    StoreReply ask(StoreRequest request);

private:
    void send(std::string_view bytes, TimePoint deadline);
    std::string receive(TimePoint deadline);
    void await(short event, TimePoint deadline);
    [[noreturn]] void give_up(const std::string& why);

    std::string name_;
    UniqueFd socket_;
    std::string in_;
    std::int64_t last_id_ = 0;
};

StoreClient::Connection::Connection(const std::string& host, std::uint16_t port) : name_{host_and_port(host, port)} {
    const TimePoint deadline = Clock::now() + patience;
    auto [addresses, error] = resolve(host);
    for (const Address& address : addresses) {
        UniqueFd socket = begin_connect({address, port});
        int cause = errno;
        if (socket) cause = ready(socket.get(), POLLOUT, deadline) ? connect_error(socket.get()) : ETIMEDOUT;
        if (cause == 0) {
            socket_ = std::move(socket);
            break;
        }
        error = error_text(cause);
    }
    if (!socket_) give_up(error);

    send(cat(plain_preamble, encode_greeting(Hello{.service = Service::store})), deadline);
    const auto answer = decode_greeting(receive(deadline));
    if (answer && std::holds_alternative<Refusal>(*answer)) give_up(printable(std::get<Refusal>(*answer).reason));
    if (!answer || !std::holds_alternative<Welcome>(*answer)) give_up("another kind of server answers there");
}

StoreClient::StoreClient(const std::string& host, std::uint16_t port)
    : connection_{std::make_unique<Connection>(host, port)} {}
StoreClient::StoreClient(StoreClient&& other) noexcept = default;
StoreClient& StoreClient::operator=(StoreClient&& other) noexcept = default;
StoreClient::~StoreClient() = default;

StoreClient StoreClient::of_this_rank() {
    const Environment environment = current_environment();
    const auto host = lookup(environment, "MASTER_ADDR");
    const auto port = parse_integer(lookup(environment, "MASTER_PORT").value_or(""));
    if (!host || !port) throw Error{"MASTER_ADDR and MASTER_PORT are not set; start this program with dlaunch"};
    if (lookup(environment, "TORCHELASTIC_USE_AGENT_STORE") == "False") {
        throw Error{"this job has no store of dlaunch's; leave out --store rank0 and --per-node"};
    }
    return {*host, static_cast<std::uint16_t>(*port)};
}

void StoreClient::multi_set(const std::vector<std::string>& keys, const std::vector<std::string>& values) {
    connection_->ask({.op = StoreOp::set, .keys = keys, .values = values});
}

std::optional<std::string> StoreClient::get(const std::string& key) {
    auto values = multi_get({key});
    if (!values) return std::nullopt;
    return std::move(values->at(0));
}

std::optional<std::vector<std::string>> StoreClient::multi_get(const std::vector<std::string>& keys) {
    StoreReply reply = connection_->ask({.op = StoreOp::get, .keys = keys});
    if (reply.status == StoreStatus::missing) return std::nullopt;
    return std::move(reply.values);
}

std::int64_t StoreClient::add(const std::string& key, std::int64_t amount) {
    return connection_->ask({.op = StoreOp::add, .keys = {key}, .number = amount}).number;
}

bool StoreClient::compare_set(const std::string& key, const std::string& expected, const std::string& desired) {
    return connection_->ask({.op = StoreOp::compare_set, .keys = {key}, .values = {expected, desired}}).number != 0;
}

void StoreClient::append(const std::string& key, const std::string& value) {
    connection_->ask({.op = StoreOp::append, .keys = {key}, .values = {value}});
}

bool StoreClient::erase(const std::string& key) {
    return connection_->ask({.op = StoreOp::erase, .keys = {key}}).status == StoreStatus::ok;
}

bool StoreClient::check(const std::vector<std::string>& keys) {
    return connection_->ask({.op = StoreOp::check, .keys = keys}).status == StoreStatus::ok;
}

std::vector<std::string> StoreClient::list(const std::string& prefix) {
    return connection_->ask({.op = StoreOp::list, .keys = {prefix}}).values;
}

std::int64_t StoreClient::count() { return connection_->ask({.op = StoreOp::count}).number; }

void StoreClient::queue_push(const std::string& queue, const std::string& value) {
    connection_->ask({.op = StoreOp::queue_push, .keys = {queue}, .values = {value}});
}

std::optional<std::string> StoreClient::queue_pop(const std::string& queue) {
    StoreReply reply = connection_->ask({.op = StoreOp::queue_pop, .keys = {queue}});
    if (reply.status == StoreStatus::missing) return std::nullopt;
    return std::move(reply.values.at(0));
}

std::int64_t StoreClient::queue_length(const std::string& queue) {
    return connection_->ask({.op = StoreOp::queue_length, .keys = {queue}}).number;
}

void StoreClient::wait(const std::vector<std::string>& keys, Duration timeout) {
    connection_->ask({.op = StoreOp::wait, .keys = keys, .timeout = timeout});
}

void StoreClient::barrier(const std::string& name, int size, std::optional<int> member, Duration timeout) {
    connection_->ask({.op = StoreOp::barrier, .keys = {name}, .number = size, .timeout = timeout, .member = member});
}

StoreReply StoreClient::Connection::ask(StoreRequest request) {
    if (!socket_) give_up("the connection was lost earlier");
    request.id = ++last_id_;
    request.timeout = std::clamp(request.timeout, Duration::zero(), longest_duration);
    const TimePoint deadline = Clock::now() + request.timeout + patience;
    send(encode_store(std::move(request)), deadline);

    auto message = decode_store(receive(deadline));
    auto* reply = message ? std::get_if<StoreReply>(&*message) : nullptr;
    if (reply == nullptr || reply->id != last_id_) give_up("its reply is malformed");
    if (reply->status != StoreStatus::ok && reply->status != StoreStatus::missing) throw Error{reply->reason};
    return std::move(*reply);
}

void StoreClient::Connection::send(std::string_view bytes, TimePoint deadline) {
    while (!bytes.empty()) {
        const Transfer result = Transport{socket_.get()}.write(bytes);
        if (result.status == Transfer::Status::broken) give_up(result.error);
        if (result.status == Transfer::Status::needs_write) await(POLLOUT, deadline);
        bytes.remove_prefix(result.bytes);
    }
}

std::string StoreClient::Connection::receive(TimePoint deadline) {
    std::array<char, 16384> buffer{};
    while (true) {
        std::string_view rest = in_;
        if (const auto frame = take_frame(rest)) {
            std::string body{*frame};
            in_.erase(0, in_.size() - rest.size());
            return body;
        }
        if (frame_length(rest).value_or(0) > 2 * store_limit::message_bytes) give_up("its reply is malformed");
        await(POLLIN, deadline);
        const Transfer result = Transport{socket_.get()}.read(buffer);
        if (!result.error.empty()) give_up(result.error);
        in_.append(buffer.data(), result.bytes);
    }
}

void StoreClient::Connection::await(short event, TimePoint deadline) {
    if (!ready(socket_.get(), event, deadline)) give_up("it does not answer");
}

void StoreClient::Connection::give_up(const std::string& why) {
    socket_.reset();
    throw Error{cat(this_host(), " cannot use the store at ", name_, ": ", why)};
}

}  // namespace dlaunch
