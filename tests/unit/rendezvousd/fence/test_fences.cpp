#include <csignal>
#include <deque>

#include "agent/rendezvous/fence_client.hpp"
#include "rendezvousd/fence/fence_board.hpp"
#include "rendezvousd/job/placement.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/dice.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

using namespace dlaunch;
using Outcome = FenceBoard::Outcome;

namespace {

FenceEntry entry(int number, std::string bytes, std::string protocol = "PMIx") {
    return {.number = number, .bytes = std::move(bytes), .protocol = std::move(protocol)};
}

FenceEntry announcement() { return {.last = false, .protocol = "PMIx"}; }

JobScene two_nodes_with_a_stall_warning() {
    JobScene scene;
    for (const int node : {0, 1}) {
        Join join = join_from(fmt::format("n{}", node + 1), 2, node, 2);
        join.stall_warning = 10s;
        scene.add(join);
    }
    scene.prepare();
    return scene;
}

/// Agents that each go through some fences, over links that break, with a daemon that may forget everything.
class FlakyFences {
public:
    static constexpr int agents = 3;
    static constexpr int fences = 4;

    explicit FlakyFences(unsigned seed) : dice_{seed} {
        for (int agent = 0; agent < agents; ++agent) {
            Node& node = nodes_.emplace_back();
            node.client.emplace(0, [&node](const JobMessage& message) { node.to_daemon.push_back(message); });
            enter_next(agent);
        }
    }

    static std::string bytes_of(int agent, int fence) {
        std::string bytes(static_cast<std::size_t>((agent + fence) % 3) * fence_piece_bytes,
                          static_cast<char>('a' + agent + fence));
        return bytes;
    }

    /// Returns what each agent got from each fence.
    std::vector<std::vector<std::string>> run() {
        for (int step = 0; step < 2000; ++step) {
            const int agent = dice_.below(agents);
            if (step < 200 && dice_.below(40) == 0) {
                board_ = {};
                for (Node& node : nodes_) reconnect(node);
            } else if (step < 200 && dice_.below(20) == 0) {
                reconnect(at(agent));
            } else {
                deliver(agent);
            }
        }
        std::vector<std::vector<std::string>> results;
        results.reserve(nodes_.size());
        for (const Node& node : nodes_) results.push_back(node.results);
        return results;
    }

private:
    struct Node {
        std::optional<FenceClient> client;
        std::deque<JobMessage> to_daemon;
        std::deque<FenceResult> to_agent;
        std::vector<std::string> results;
    };

    Node& at(int agent) { return nodes_.at(static_cast<std::size_t>(agent)); }

    void enter_next(int agent) {
        Node& node = at(agent);
        if (std::ssize(node.results) == fences) return;
        node.client->announce("PMIx");
        node.client->enter("PMIx", bytes_of(agent, static_cast<int>(node.results.size())),
                           [this, agent](std::string all) {
                               at(agent).results.push_back(std::move(all));
                               enter_next(agent);
                           });
    }

    static void reconnect(Node& node) {
        node.to_daemon.clear();
        node.to_agent.clear();
        node.client->repeat();
    }

    void answer(Node& node, const FenceRead& request) const {
        if (const auto piece = board_.read(request)) node.to_agent.push_back(*piece);
    }

    void deliver(int agent) {
        Node& node = at(agent);
        if (!node.to_agent.empty()) {
            node.client->receive(node.to_agent.front());
            node.to_agent.pop_front();
        }
        if (node.to_daemon.empty()) return;
        const JobMessage message = node.to_daemon.front();
        node.to_daemon.pop_front();
        if (const auto* request = std::get_if<FenceRead>(&message)) {
            answer(node, *request);
            return;
        }
        const auto& piece = std::get<FenceEntry>(message);
        const Outcome outcome = board_.enter(agent, agents, piece);
        for (Node& each : nodes_) {
            if (outcome == Outcome::completed || (outcome == Outcome::repeated && &each == &node))
                answer(each, {0, piece.number});
        }
    }

    Dice dice_;
    FenceBoard board_;
    std::deque<Node> nodes_;
};

}  // namespace

TEST_CASE("a fence gives every agent all entries in the order of the ranks") {
    JobScene scene = two_nodes_with_a_stall_warning();
    scene.from(1, entry(0, "second"));
    CHECK(scene.sent<FenceResult>(1).empty());
    scene.from(0, entry(0, "first "));
    for (const LinkId link : {0U, 1U}) CHECK(scene.sent<FenceResult>(link).at(0).bytes == "first second");
    scene.pass(10s);
    CHECK(scene.sent<Note>(0).empty());
}

TEST_CASE("an entry of another attempt is ignored") {
    JobScene scene = two_nodes_with_a_stall_warning();
    scene.from_all(FenceEntry{.attempt = 1});
    CHECK(scene.sent<FenceResult>(0).empty());
}

TEST_CASE("fences survive broken links and a daemon that forgets them") {
    std::vector<std::string> expected(FlakyFences::fences);
    for (int fence = 0; fence < FlakyFences::fences; ++fence) {
        for (int agent = 0; agent < FlakyFences::agents; ++agent)
            expected.at(static_cast<std::size_t>(fence)) += FlakyFences::bytes_of(agent, fence);
    }
    for (unsigned seed = 0; seed < 100; ++seed) {
        CAPTURE(seed);
        const bool all_agree = FlakyFences{seed}.run() == std::vector(FlakyFences::agents, expected);
        REQUIRE(all_agree);
    }
}

TEST_CASE("the node that has not reached MPI_Init is named once, and the job goes on") {
    JobScene scene = two_nodes_with_a_stall_warning();
    scene.from(0, announcement());
    scene.pass(10s);
    scene.pass(10s);
    REQUIRE(scene.sent<Note>(0).size() == 1);
    CHECK(scene.sent<Note>(0)[0].text.starts_with("MPI_Init has waited 10 s for ranks 2-3 on n2 to call it too"));
    CHECK(scene.sent<Stop>(0).empty());
}

TEST_CASE("a node whose ranks have left fails a fence, whichever came first") {
    JobScene scene = two_nodes_with_a_stall_warning();
    const bool ends_first = GENERATE(false, true);
    if (ends_first) scene.from(1, Ended{});
    scene.from(0, announcement());
    if (!ends_first) scene.from(1, Ended{});
    const Verdict verdict = scene.sent<Stop>(0).at(0).likely;
    CHECK(verdict.exit_code == 1);
    CHECK(verdict.reason.starts_with("ranks 2-3 on n2 exited without calling MPI_Init"));
}

TEST_CASE("an entry that is only repeated waits for nobody") {
    JobScene scene = two_nodes_with_a_stall_warning();
    scene.from(1, Ended{});
    scene.from(0, FenceEntry{.number = 4, .awaited = false});
    CHECK(scene.sent<Stop>(0).empty());
}

TEST_CASE("fences take no more memory than their limit allows") {
    FenceBoard board;
    FenceEntry piece{.bytes = std::string(fence_piece_bytes, 'x'), .last = false};
    while (board.enter(0, 2, piece) == Outcome::pending) piece.offset += std::ssize(piece.bytes);
    CHECK(board.enter(0, 2, piece) == Outcome::too_large);
    CHECK(board.bytes() == most_fence_bytes / fence_piece_bytes * fence_piece_bytes);

    board = {};
    for (int number = 0; number < 100; ++number) CHECK(board.enter(0, 2, entry(number, "x")) == Outcome::pending);
    CHECK(board.bytes() == 3);
}

TEST_CASE("runs say where every rank is, for uneven nodes and for tasks that were dealt round") {
    const auto runs_of = [](const std::vector<std::pair<int, int>>& nodes_and_first_ranks, int world_size) {
        std::vector<Placement> placements;
        placements.reserve(nodes_and_first_ranks.size());
        for (const auto& [node, first] : nodes_and_first_ranks)
            placements.push_back({.node_rank = node, .first_rank = first, .world_size = world_size});
        return list_rank_runs(placements);
    };
    CHECK(runs_of({{0, 0}, {1, 8}, {2, 16}}, 20) == std::vector<RankRun>{{0, 2, 8}, {2, 1, 4}});
    CHECK(runs_of({{0, 0}, {0, 1}, {1, 2}, {1, 3}}, 4) == std::vector<RankRun>{{0, 2, 2}});
    CHECK(runs_of({{0, 0}, {1, 1}, {0, 2}, {1, 3}}, 4) == std::vector<RankRun>{{0, 2, 1}, {0, 2, 1}});
}

TEST_CASE("a rank that was killed is blamed before one that MPI aborted for the loss of it") {
    JobScene scene = two_nodes_with_a_stall_warning();
    const int signal = GENERATE(SIGKILL, SIGABRT);
    scene.from(0, RankFailed{.rank = 0, .exit_code = 15, .how = "called MPI_Abort with code 15"});
    scene.pass(1s);
    scene.from(1, RankFailed{.rank = 3, .signal = signal});
    scene.from_all(Ended{});
    CHECK(scene.sent<Verdict>(0).at(0).exit_code == (signal == SIGKILL ? 137 : 15));
}
