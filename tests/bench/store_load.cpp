// store-load PORT crowd|gather|adds: many clients of a TCPStore on loopback, in one thread. Checks every reply.
// Prints the seconds that it took, and keeps its connections until its standard input ends.

#include <unistd.h>

#include <deque>
#include <iostream>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/net/socket.hpp"
#include "common/net/stream.hpp"
#include "common/os/random.hpp"
#include "rendezvousd/store/torch_parser.hpp"
#include "tests/support/torch_wire.hpp"

namespace dlaunch {
namespace {

/// One write, as PyTorch's client makes it, and the reply that it then waits for.
struct Exchange {
    std::string request;
    std::string reply;
    /// The reply is instead a sum, which no other may equal.
    bool is_sum = false;
};

struct Workload {
    int clients = 0;
    int sums = 0;
    /// By client and step; empty after the last.
    std::function<std::optional<Exchange>(int, int)> script;
};

Workload workload_named(const std::string& name) {
    const std::string fresh = random_hex(8);
    const auto key = [fresh](const auto& suffix) { return wire_text(fmt::format("/default_pg/{}/{}", fresh, suffix)); };
    const auto value = [](int client) {
        return wire_text(fmt::format("{}{}", std::string(56, 'v'), 10'000'000 + client));
    };
    const auto publish = [=](int client) { return Exchange{wire(TorchOp::set) + key(client) + value(client)}; };
    const std::string ready(1, '\0');
    const Exchange add{wire(TorchOp::add) + key("counter") + wire<std::int64_t>(1), wire<std::int64_t>(0), true};

    if (name == "crowd") {
        constexpr int clients = 16'384;
        const Exchange meet{wire(TorchOp::barrier) + key("barrier") + wire<std::int64_t>(clients), ready};
        return {clients, clients, [=](int client, int step) -> std::optional<Exchange> {
                    if (step == 0) return add;  // Each of PyTorch's clients counts itself in.
                    if (step == 1) return publish(client);
                    return step == 2 ? std::optional{meet} : std::nullopt;
                }};
    }
    if (name == "gather") {
        constexpr int clients = 256;
        std::vector<Exchange> reads;
        for (int other = 0; other < clients; ++other) {
            // PyTorch's get is a wait and then a read.
            reads.push_back({wire(TorchOp::wait) + wire<std::uint64_t>(1) + key(other), ready});
            reads.push_back({wire(TorchOp::get) + key(other), value(other)});
        }
        return {clients, 0, [=](int client, int step) -> std::optional<Exchange> {
                    if (step == 0) return publish(client);
                    if (step > std::ssize(reads)) return std::nullopt;
                    return reads[static_cast<std::size_t>(step) - 1];
                }};
    }
    if (name != "adds") reject_input("no workload is called {}", quote(name));
    constexpr int clients = 64;
    constexpr int sums = 300'000;
    return {clients, sums,
            [=](int client, int step) { return step * clients + client < sums ? std::optional{add} : std::nullopt; }};
}

class Load {
public:
    Load(std::uint16_t port, Workload workload)
        : port_{port}, workload_{std::move(workload)}, sums_seen_(static_cast<std::size_t>(workload_.sums)) {}
    Load(const Load&) = delete;
    Load& operator=(const Load&) = delete;
    /// TIME_WAIT would leave the next run short of ports.
    ~Load() {
        for (const Client& client : clients_) reset_on_close(client.stream.socket());
    }

    void run() {
        // Few enough for any backlog, so that no SYN is dropped.
        for (int connecting = 0; connecting < 100; ++connecting) connect_next();
        loop_.run();
    }

private:
    struct Client {
        Client(EventLoop& loop, UniqueFd socket, int its_number)
            : stream{loop, std::move(socket)}, number{its_number} {}
        Stream stream;
        int number;
        int step = 0;
        Exchange awaited;
    };

    void connect_next() {
        const int number = static_cast<int>(clients_.size());
        if (number == workload_.clients) return;
        UniqueFd socket =
            begin_connect({Address::loopback(), port_}, Address::parse(fmt::format("127.0.1.{}", 1 + number % 64)));
        if (!socket) throw_errno("connect client {}", number);
        Client& client = clients_.emplace_back(loop_, std::move(socket), number);
        client.stream.start({.data = [this, &client](std::string_view bytes) { return hear(client, bytes); },
                             .closed = [number](const Transfer& why) { reject_input("{}: {}", number, why.error); }});
        client.stream.send(wire(TorchOp::validate) + wire<std::uint32_t>(0x3C85F7CE));
        client.awaited = {wire(TorchOp::ping) + wire(number), wire(number)};
        client.stream.send(client.awaited.request);
    }

    std::size_t hear(Client& client, std::string_view bytes) {
        if (bytes.size() < client.awaited.reply.size()) return 0;
        if (client.awaited.is_sum ? !is_new_sum(bytes) : bytes != client.awaited.reply)
            reject_input("client {} got a wrong reply at step {}", client.number, client.step);
        if (client.step == 0) connect_next();
        advance(client);
        return bytes.size();
    }

    void advance(Client& client) {
        while (auto next = workload_.script(client.number, client.step++)) {
            client.awaited = std::move(*next);
            client.stream.send(client.awaited.request);
            client.stream.flush();
            if (!client.awaited.reply.empty()) return;
        }
        client.awaited = {};
        if (++finished_ == workload_.clients) loop_.stop();
    }

    bool is_new_sum(std::string_view bytes) {
        std::uint64_t sum = 0;
        bytes.copy(reinterpret_cast<char*>(&sum), sizeof sum);
        if (bytes.size() != sizeof sum || sum - 1 >= sums_seen_.size() || sums_seen_[sum - 1]) return false;
        sums_seen_[sum - 1] = true;
        return true;
    }

    std::uint16_t port_;
    Workload workload_;
    std::vector<bool> sums_seen_;
    EventLoop loop_;
    std::deque<Client> clients_;
    int finished_ = 0;
};

int run(const std::vector<std::string>& arguments) {
    const auto port = arguments.size() == 2 ? parse_integer(arguments[0]) : std::nullopt;
    if (!port) reject_input("usage: store-load PORT crowd|gather|adds");
    raise_descriptor_limit();
    Load load{static_cast<std::uint16_t>(*port), workload_named(arguments[1])};
    const TimePoint start = Clock::now();
    load.run();
    std::cout << std::chrono::duration<double>{Clock::now() - start}.count() << '\n' << std::flush;
    return read_all(STDIN_FILENO, 1) ? 0 : 1;
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("store-load", [&] { return dlaunch::run({argv + 1, argv + argc}); });
}
