// swarm DAEMON_ADDRESS PORT SECRET_FILE AGENTS: the agents of one job, in one thread, against a real rendezvousd.
//
// Each has the real Lifecycle, its own TLS link from its own address in 10.1.0.0/16, and the real check of the path to
// the first node's store. Their GPUs and ranks are made up. Once every agent holds a Round, and those give each rank
// out once, prints the seconds that it took and the bytes that the links carried. Then does the same for each line of
// its input, and ends the job when that ends:
//
//   fence BYTES     Every agent brings that much for each of its ranks to an MPI fence, and checks the result.
//   idle SECONDS    Only heartbeats pass.
//   looks COUNT     The ranks begin to train, and the daemon looks at their collectives that often.
//   restart         A rank fails, and every agent gets a new Round.

#include <netinet/in.h>
#include <sys/socket.h>

#include <csignal>
#include <deque>
#include <iostream>

#include "agent/lifecycle.hpp"
#include "agent/rendezvous/fence_client.hpp"
#include "agent/rendezvous/prober.hpp"
#include "agent/rendezvous/rank_store.hpp"
#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/os/await.hpp"
#include "common/os/random.hpp"
#include "common/os/secret_file.hpp"
#include "common/overloaded.hpp"
#include "common/version.hpp"
#include "tests/bench/made_up_ranks.hpp"
#include "tests/bench/tcp_bytes.hpp"

namespace dlaunch {
namespace {

constexpr int ranks_per_agent = MadeUpRanks::per_node;
/// Both ends of a probe are in this process, which has too few descriptors for all at once.
constexpr int most_probes = 256;
/// One thread would otherwise keep the last callers waiting past their own deadline.
constexpr int most_dialers = 1024;

std::string address_of(int node) { return fmt::format("10.1.{}.{}", node / 250, 1 + node % 250); }

Join join_of(int node, int agents) {
    const AgentSpec defaults;
    Join join{.agent = random_hex(16),
              .host = fmt::format("node{}", node),
              .pid = 4711,
              .members = agents,
              .node_rank = node,
              .ranks = ranks_per_agent,
              .role = defaults.role,
              .max_restarts = 1,
              .heartbeat_timeout = defaults.heartbeat_timeout,
              .join_timeout = defaults.join_timeout,
              .addresses = {address_of(node)},
              .library_addresses = {address_of(node), address_of(node)},
              .report = {.version = std::string{version}, .gpus = ranks_per_agent},
              .stall_warning = MadeUpRanks::stall_warning,
              .program = "train.py"};
    for (int gpu = 0; gpu < ranks_per_agent; ++gpu) join.report.gpu_claims.push_back("GPU-" + random_hex(18));
    for (const char* name : {"GPU model", "driver version", "working directory", "program"})
        join.report.facts.push_back({name, std::string(24, 'v'), "make it the same on every node of the job"});
    return join;
}

class Swarm {
public:
    Swarm(const SocketAddress& daemon, const std::string& secret, int agents)
        : daemon_{daemon}, key_{secret}, agents_{agents}, ranks_{agents, std::nullopt, Clock::now()} {
        for (int node = 0; node < agents; ++node) nodes_.emplace_back(loop_, node, agents);
    }

    void gather() {
        for (int dialers = 0; dialers < most_dialers; ++dialers) start_next();
        loop_.run();
    }

    void fence(std::size_t bytes_per_rank) {
        const auto entry_of = [&](const Node& node) {
            return std::string(bytes_per_rank * ranks_per_agent, static_cast<char>(node.number));
        };
        std::string all;
        for (const Node& node : nodes_) all += entry_of(node);
        int waiting = agents_;
        for (Node& node : nodes_) {
            node.fences.enter("PMIx", entry_of(node), [&](const std::string& result) {
                if (result != all) reject_input("an agent got a wrong result of its fence");
                if (--waiting == 0) loop_.stop();
            });
        }
        loop_.run();
    }

    void await_looks(std::size_t count) {
        for (Node& node : nodes_) {
            node.lifecycle.observe({.attempt = attempt_, .has_collectives = true});
            act(node);
        }
        answers_left_ = count * nodes_.size();
        loop_.run();
    }

    void idle(Duration time) {
        Timer end{loop_};
        end.at(Clock::now() + time, [this] { loop_.stop(); });
        loop_.run();
    }

    void restart() {
        seated_ = 0;
        nodes_.front().lifecycle.rank_failed({.attempt = attempt_++, .exit_code = 1}, Clock::now());
        act(nodes_.front());
        loop_.run();
    }

    [[nodiscard]] std::uint64_t bytes_carried() const {
        std::uint64_t bytes = 0;
        for (const Node& node : nodes_) bytes += tcp_bytes_carried(node.link->stream().socket());
        return bytes;
    }

    void end_job() {
        for (Node& node : nodes_) {
            node.lifecycle.ranks_ended(0, Clock::now());
            act(node);
        }
        loop_.run();
    }

private:
    struct Node {
        Node(EventLoop& loop, int its_number, int agents)
            : number{its_number},
              lifecycle{join_of(number, agents), "the daemon", 1s, Clock::now()},
              clock{loop},
              dialing{loop} {}
        int number;
        Lifecycle lifecycle;
        Timer clock;
        Coroutine dialing;
        std::optional<Prober> prober;
        std::unique_ptr<Link> link;
        int rounds = 0;
        FenceClient fences = make_fence_client(0);

        FenceClient make_fence_client(int attempt) {
            return {attempt, [this](const JobMessage& message) { link->send(encode_job(message)); }};
        }
    };

    void start_next() {
        if (started_ < nodes_.size()) act(nodes_[started_++]);
    }

    void act(Node& node) {
        const Overloaded perform{
            [&](const action::Dial&) { node.dialing.start(connect(node)); },
            [&](action::Send& send) {
                if (auto* join = std::get_if<Join>(&send.message)) join->report.clock_ms = wall_clock_ms();
                node.link->send(encode_job(send.message));
            },
            [&](const OpenStore& order) { node.lifecycle.answer(open_store(order)); },
            [&](const Probe& order) {
                waiting_probes_.emplace_back(&node, order);
                start_probes();
            },
            [&](const Round& round) { take(node, round); },
            [&](const FenceResult& piece) { node.fences.receive(piece); },
            [&](const Inquire& question) { answer(node, question); },
            [&](const action::StopRanks&) { node.lifecycle.ranks_ended(ranks_per_agent, Clock::now()); },
            [&](const action::Exit& exit) { leave(node, exit.verdict); },
            [](const auto&) {}};
        for (auto actions = node.lifecycle.take_actions(); !actions.empty(); actions = node.lifecycle.take_actions()) {
            for (Action& action : actions) std::visit(perform, action);
        }
        node.clock.at(node.lifecycle.next_deadline(), [this, &node] {
            node.lifecycle.advance_to(Clock::now());
            act(node);
        });
    }

    Async<> connect(Node& node) {
        if (node.link) reject_input("agent {} gave up on its link", node.number);
        DialPlan plan{{}, {.service = Service::membership, .job = job_}, key_};
        plan.targets.push_back(daemon_);
        plan.source = Address::parse(address_of(node.number));
        Dialed dialed = co_await dial(loop_, std::move(plan));
        if (!dialed.link) reject_input("agent {}: {}", node.number, describe(dialed.errors));
        node.link = std::move(dialed.link);
        node.link->start(job_frame_limit,
                         {.frame = [this, &node](std::string_view body) { hear(node, body); },
                          .closed = [](const Transfer& why) { reject_input("lost the daemon: {}", why.error); }});
        node.lifecycle.connected(dialed.welcome, Clock::now());
        act(node);
        start_next();
    }

    void hear(Node& node, std::string_view body) {
        const auto message = decode_job(body);
        if (!message) reject_input("agent {} got a message that it cannot read", node.number);
        node.lifecycle.received(*message, Clock::now());
        act(node);
    }

    StoreOpened open_store(const OpenStore& order) {
        const auto warn = [](const std::string& line) { reject_input("{}", line); };
        return store_.emplace(loop_, AgentSpec{}, std::nullopt, order, nullptr, warn).opened();
    }

    void start_probes() {
        for (; probes_ < most_probes && !waiting_probes_.empty(); ++probes_, waiting_probes_.pop_front()) {
            Node& node = *waiting_probes_.front().first;
            node.prober.emplace(loop_, waiting_probes_.front().second, daemon_.address, Survey{},
                                [this, &node](const Probed& probed) {
                                    --probes_;
                                    node.lifecycle.answer(probed);
                                    act(node);
                                    start_probes();
                                });
        }
    }

    void answer(Node& node, const Inquire& question) {
        // The first question of the next look shows that the daemon is done with the last.
        if (answers_left_-- == 0) loop_.stop();
        for (RankStatus& part : split_status(ranks_.answer(node.number, question, Clock::now())))
            node.lifecycle.send(std::move(part));
    }

    void take(Node& node, const Round& round) {
        if (!node.prober || round.placement.world_size != agents_ * ranks_per_agent ||
            round.placement.first_rank != node.number * ranks_per_agent || round.attempt != attempt_ ||
            node.rounds++ != attempt_) {
            reject_input("agent {} got a wrong round", node.number);
        }
        node.fences = node.make_fence_client(attempt_);
        if (++seated_ == agents_) loop_.stop();
    }

    void leave(Node& node, const Verdict& verdict) {
        if (verdict.exit_code != 0) throw Failure{verdict.exit_code, verdict.reason};
        reset_on_close(node.link->stream().socket());
        node.link.reset();
        if (--seated_ == 0) loop_.stop();
    }

    SocketAddress daemon_;
    Key key_;
    int agents_;
    std::string job_ = random_hex(8);
    MadeUpRanks ranks_;
    EventLoop loop_;
    std::optional<RankStore> store_;
    std::deque<Node> nodes_;
    std::deque<std::pair<Node*, Probe>> waiting_probes_;
    std::size_t started_ = 0;
    int probes_ = 0;
    int seated_ = 0;
    int attempt_ = 0;
    std::size_t answers_left_ = SIZE_MAX;
};

int run(const std::vector<std::string>& arguments) {
    const auto argument = [&](std::size_t index) { return arguments.size() == 4 ? arguments[index] : ""; };
    const auto address = Address::parse(argument(0));
    const auto port = parse_integer(argument(1));
    const auto agents = parse_integer(argument(3));
    if (!address || !port || !agents) reject_input("usage: swarm DAEMON_ADDRESS PORT SECRET_FILE AGENTS");
    raise_descriptor_limit();
    static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
    Swarm swarm{
        {*address, static_cast<std::uint16_t>(*port)}, read_secret_file(argument(2)), static_cast<int>(*agents)};
    std::uint64_t carried = 0;
    const auto measure = [&](const auto& work) {
        const TimePoint start = Clock::now();
        work();
        const std::chrono::duration<double> took = Clock::now() - start;
        const std::uint64_t before = std::exchange(carried, swarm.bytes_carried());
        std::cout << took.count() << ' ' << carried - before << '\n' << std::flush;
    };
    measure([&] { swarm.gather(); });
    std::size_t amount = 0;
    for (std::string command; std::cin >> command;) {
        if (command == "restart") {
            measure([&] { swarm.restart(); });
        } else if (command == "fence" && std::cin >> amount) {
            measure([&] { swarm.fence(amount); });
        } else if (command == "looks" && std::cin >> amount) {
            measure([&] { swarm.await_looks(amount); });
        } else if (command == "idle" && std::cin >> amount) {
            measure([&] { swarm.idle(std::chrono::seconds{amount}); });
        } else {
            reject_input("swarm does not understand {}", quote(command));
        }
    }
    swarm.end_job();
    return 0;
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("swarm", [&] { return dlaunch::run({argv + 1, argv + argc}); });
}
