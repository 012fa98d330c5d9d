// verdict-time missing|astray|slow NODES: takes a real Job of that many nodes with made-up ranks to that verdict, and
// checks it. Prints the seconds that the daemon's side took for its last look at the ranks and for all of them,
// decoding and encoding included.

#include <chrono>
#include <iostream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/failure.hpp"
#include "common/log.hpp"
#include "common/protocol/frame.hpp"
#include "common/text.hpp"
#include "tests/bench/made_up_ranks.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

namespace dlaunch {
namespace {

using Kind = WatchFinding::Kind;
using Seconds = std::chrono::duration<double>;

constexpr int most_looks = 10;

JobMessage decode_frame(std::string_view frame) { return decode_job(frame.substr(frame_header_bytes)).value(); }

class TimedJob {
public:
    TimedJob(int nodes, Kind trouble) : ranks_{nodes, trouble, scene_.now} {
        for (int node = 0; node < nodes; ++node) {
            Join join = join_from(fmt::format("n{}", node + 1), nodes, node, MadeUpRanks::per_node);
            join.stall_warning = MadeUpRanks::stall_warning;
            scene_.add(join);
        }
        scene_.prepare();
        scene_.from_all(Symptoms{.has_collectives = true});
    }

    /// Lets the daemon ask once, and gives it the answers. Returns the time that it took for both.
    Seconds look() {
        spent_ = {};
        take_orders();
        if (questions_.empty()) {
            scene_.now = std::max(scene_.now, scene_.job.next_deadline());
            timed([&] { scene_.job.advance_to(scene_.now); });
            take_orders();
        }
        for (const auto& [link, question] : std::exchange(questions_, {})) {
            for (const RankStatus& part : split_status(ranks_.answer(static_cast<int>(link), question, scene_.now))) {
                const std::string frame = encode_job(part);
                timed([&, from = link] { scene_.from(from, decode_frame(frame)); });
            }
        }
        take_orders();
        return spent_;
    }

    [[nodiscard]] int odd_rank() const { return ranks_.odd_rank(); }
    /// What the user has been told.
    [[nodiscard]] const std::string& notes() const { return notes_; }

private:
    void timed(const auto& work) {
        const TimePoint start = Clock::now();
        work();
        spent_ += Clock::now() - start;
    }

    void take_orders() {
        std::vector<std::pair<LinkId, std::string>> frames;
        timed([&] {
            for (const Envelope& sent : scene_.job.take_outbox())
                frames.emplace_back(sent.link, encode_job(sent.message));
        });
        for (const auto& [link, frame] : frames) {
            const JobMessage message = decode_frame(frame);
            if (const auto* question = std::get_if<Inquire>(&message)) questions_.emplace_back(link, *question);
            if (const auto* note = std::get_if<Note>(&message); note != nullptr && link == 0) notes_ += note->text;
        }
    }

    JobScene scene_;
    MadeUpRanks ranks_;
    std::vector<std::pair<LinkId, Inquire>> questions_;
    std::string notes_;
    Seconds spent_{};
};

int run(const std::vector<std::string>& arguments) {
    const std::map<std::string, Kind> kinds{{"missing", Kind::missing}, {"astray", Kind::astray}, {"slow", Kind::slow}};
    const auto nodes = parse_integer(arguments.size() == 2 ? arguments[1] : "");
    if (!nodes || !kinds.contains(arguments[0])) reject_input("usage: verdict-time missing|astray|slow NODES");
    TimedJob job{static_cast<int>(*nodes), kinds.at(arguments[0])};
    const int rank = job.odd_rank();
    const std::string expected =
        fmt::format("rank {} (n{}, pid {}) is {}", rank, rank / MadeUpRanks::per_node + 1, 1000 + rank, arguments[0]);
    Seconds all{};
    for (int look = 0; look < most_looks; ++look) {
        const Seconds last = job.look();
        all += last;
        if (!contains(job.notes(), expected)) continue;
        std::cout << last.count() << ' ' << all.count() << '\n';
        return 0;
    }
    throw std::runtime_error{fmt::format("the daemon should have said '{}', and said '{}'", expected, job.notes())};
}

}  // namespace
}  // namespace dlaunch

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("verdict-time", [&] { return dlaunch::run({argv + 1, argv + argc}); });
}
