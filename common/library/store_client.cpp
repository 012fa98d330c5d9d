
#include <algorithm>

#include "common/failure.hpp"
#include "common/library/loaded_tls.hpp"
#include "common/net/blocking_link.hpp"
#include "common/net/socket.hpp"
#include "common/os/environment.hpp"
#include "common/protocol/store_messages.hpp"
#include "common/protocol/store_tls.hpp"
#include "dlaunch/store.hpp"

namespace dlaunch {
namespace {

/// How long a store may take beyond the wait that it was asked for.
constexpr Duration reply_margin = 60s;

/// Null unless that is the store of this rank's job, and the job has --store-tls.
BlockingLink::Securer securer_for(const std::string& host, std::uint16_t port) {
    const Environment environment = current_environment();
    const auto key = lookup(environment, store_tls::native_key_variable);
    if (!key || lookup(environment, "MASTER_ADDR") != host ||
        lookup(environment, "MASTER_PORT") != std::to_string(port))
        return nullptr;
    return [bytes = *key](int socket) { return secure_store_client(socket, bytes); };
}

}  // namespace

class StoreClient::Connection {
public:
    Connection(const std::string& host, std::uint16_t port) : name_{host_and_port(host, port)} {
        try {
            link_.emplace(host, port, Hello{.service = Service::store}, securer_for(host, port),
                          Clock::now() + reply_margin);
        } catch (const LinkError& error) {
            give_up(error.what());
        }
    }

    StoreReply ask(StoreRequest request);

private:
    [[noreturn]] void give_up(const std::string& why);

    std::string name_;
    std::optional<BlockingLink> link_;
    std::int64_t last_id_ = 0;
};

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
    if (!link_) give_up("the connection was lost earlier");
    request.id = ++last_id_;
    request.timeout = std::clamp(request.timeout, Duration::zero(), longest_duration);
    StoreReply reply;
    try {
        reply = ask_store(*link_, request, Clock::now() + request.timeout + reply_margin);
    } catch (const LinkError& error) {
        give_up(error.what());
    }
    if (reply.status != StoreStatus::ok && reply.status != StoreStatus::missing) throw Error{reply.reason};
    return reply;
}

void StoreClient::Connection::give_up(const std::string& why) {
    link_.reset();
    throw Error{fmt::format("{} cannot use the store at {}: {}", this_host(), name_, why)};
}

}  // namespace dlaunch
