// Random requests in both protocols, cut at random, against a store made of two maps.

#include <sys/socket.h>

#include <array>
#include <deque>

#include "rendezvousd/store/store_service.hpp"
#include "rendezvousd/store/torch_parser.hpp"
#include "tests/support/torch_wire.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/dice.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

namespace {

struct Dialogue {
    std::string requests;
    std::string replies;
};

/// Makes up requests, and writes down what each protocol must answer.
class Model {
public:
    Dialogue torch{wire(TorchOp::validate) + wire(0x3C85F7CE)};
    Dialogue native;

    void step(Dice& dice) {
        const std::string key(static_cast<std::size_t>(dice.below(4)), 'k');
        const std::string value(static_cast<std::size_t>(dice.below(8) == 0 ? dice.below(3000) : dice.below(2)),
                                static_cast<char>(dice.below(256)));
        const std::string both = wire_text(key) + wire_text(value);
        switch (dice.below(9)) {
            case 0:
                values_[key] = value;
                say(TorchOp::set, both, "", {.op = StoreOp::set, .keys = {key}, .values = {value}}, {});
                break;
            case 1:
                values_[key] += value;
                say(TorchOp::append, both, "", {.op = StoreOp::append, .keys = {key}, .values = {value}}, {});
                break;
            case 2:
                queues_[key].push_back(value);
                say(TorchOp::queue_push, both, "", {.op = StoreOp::queue_push, .keys = {key}, .values = {value}}, {});
                break;
            case 3:
                pop(key);
                break;
            case 4:
                add('n' + key, dice.below(2001) - 1000);
                break;
            case 5:
                compare_set(key, dice.below(2) == 0 && values_.contains(key) ? std::string{values_[key]} : value);
                break;
            case 6:
                erase(key);
                break;
            case 7:
                check(key);
                break;
            default:
                get(dice.below(2) == 0 ? key : 'n' + key);
                break;
        }
    }

private:
    static StoreReply found_if(bool found) { return {.status = found ? StoreStatus::ok : StoreStatus::missing}; }

    void say(TorchOp op, const std::string& fields, const std::string& answer, StoreRequest request, StoreReply reply) {
        torch.requests += wire(op) + fields;
        torch.replies += answer;
        request.id = reply.id = ++last_id_;
        native.requests += encode_store(request);
        native.replies += encode_store(reply);
    }

    void get(const std::string& key) {
        const bool found = values_.contains(key);
        say(TorchOp::get, wire_text(key), wire_text(found ? values_[key] : ""), {.op = StoreOp::get, .keys = {key}},
            found ? StoreReply{.values = {values_[key]}} : found_if(false));
    }

    void add(const std::string& key, std::int64_t amount) {
        const std::int64_t sum = amount + (values_.contains(key) ? std::stoll(values_[key]) : 0);
        values_[key] = std::to_string(sum);
        say(TorchOp::add, wire_text(key) + wire(amount), wire(sum),
            {.op = StoreOp::add, .keys = {key}, .number = amount}, {.number = sum});
    }

    void compare_set(const std::string& key, const std::string& before) {
        const bool matches = values_.contains(key) ? values_[key] == before : before.empty();
        if (matches) values_[key] = "new";
        const bool found = values_.contains(key);
        say(TorchOp::compare_set, wire_text(key) + wire_text(before) + wire_text("new"),
            wire_text(found ? values_[key] : before),
            {.op = StoreOp::compare_set, .keys = {key}, .values = {before, "new"}},
            {.values = found ? Strings{values_[key]} : Strings{}, .number = matches ? 1 : 0});
    }

    void erase(const std::string& key) {
        const std::size_t erased = values_.erase(key);
        say(TorchOp::delete_key, wire_text(key), wire(erased), {.op = StoreOp::erase, .keys = {key}},
            found_if(erased > 0));
    }

    void check(const std::string& key) {
        const bool found = values_.contains(key) || !queues_[key].empty();
        say(TorchOp::check, wire(std::uint64_t{1}) + wire_text(key), wire(!found),
            {.op = StoreOp::check, .keys = {key}}, found_if(found));
    }

    void pop(const std::string& key) {
        std::deque<std::string>& queue = queues_[key];
        say(TorchOp::queue_pop, wire_text(key), wire(queue.size()) + (queue.empty() ? "" : wire_text(queue.front())),
            {.op = StoreOp::queue_pop, .keys = {key}},
            queue.empty() ? found_if(false) : StoreReply{.values = {queue.front()}});
        if (!queue.empty()) queue.pop_front();
    }

    std::map<std::string, std::string> values_;
    std::map<std::string, std::deque<std::string>> queues_;
    std::int64_t last_id_ = 0;
};

/// Over a socket that keeps packets apart, so that each read of the store's gets exactly one piece.
std::string replies_to(std::string_view requests, bool native, Dice& dice) {
    std::array<int, 2> ends{};
    REQUIRE(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()) == 0);
    EventLoop loop;
    StoreService service{loop, [](const std::string& warning) { FAIL(warning); }};
    if (native) service.serve_native(std::make_unique<Link>(loop, UniqueFd{ends[0]}));
    if (!native) service.serve_torch(UniqueFd{ends[0]});

    const UniqueFd client{ends[1]};
    Watch watch{loop, client.get()};
    const int longest_piece = 1 << dice.below(13);
    std::string replies;
    const Callback send_piece = [&] {
        const auto size = 1 + static_cast<std::size_t>(dice.below(longest_piece));
        requests.remove_prefix(Transport{client.get()}.write(requests.substr(0, size)).bytes);
        if (requests.empty()) ::shutdown(client.get(), SHUT_WR);
        if (!requests.empty()) watch.when_writable(send_piece);
    };
    std::vector<char> buffer(1U << 20U);
    const Callback receive = [&] {
        const Transfer got = Transport{client.get()}.read(buffer);
        replies.append(buffer.data(), got.bytes);
        if (got.error.empty()) watch.when_readable(receive);
        if (!got.error.empty()) loop.stop();
    };
    send_piece();
    receive();
    loop.run();
    return replies;
}

}  // namespace

TEST_CASE("the store agrees with a plain model, in both protocols, however the stream is cut") {
    for (unsigned seed = 0; seed < 200; ++seed) {
        Dice dice{seed};
        Model model;
        for (int step = 0; step < 100; ++step) model.step(dice);
        INFO("seed " << seed);
        REQUIRE(replies_to(model.torch.requests, false, dice) == model.torch.replies);
        REQUIRE(replies_to(model.native.requests, true, dice) == model.native.replies);
    }
}
