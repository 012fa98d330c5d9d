// verdict-time missing|astray|slow: takes a real Job of 10,000 made-up ranks to that verdict, and checks it. Prints the
// seconds that the daemon's side took for its last look at the ranks and for all of them, decoding and encoding
// included.

#include <chrono>
#include <cstdint>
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
#include "tests/unit/rendezvousd/job/job_scene.hpp"

namespace dlaunch {
namespace {

using Kind = WatchFinding::Kind;
using Seconds = std::chrono::duration<double>;

constexpr int nodes = 1250;
constexpr int ranks_per_node = 8;
constexpr int odd_rank = 7321;
constexpr Duration stall_warning = 1min;
constexpr std::int64_t collectives_per_step = 10;
/// The one that a stalled job waits in. The ranks have run for as long as it takes to get there.
constexpr std::int64_t awaited_number = 5000;
constexpr int most_looks = 10;

JobMessage decode_frame(std::string_view frame) { return decode_job(frame.substr(frame_header_bytes)).value(); }

/// The agents' answers. A rank shares one group with its node, and one with a rank of each other node.
class MadeUpRanks {
public:
    MadeUpRanks(Kind trouble, TimePoint now) : trouble_{trouble}, began_{now - time_of(awaited_number)} {}

    [[nodiscard]] RankStatus answer(int node, const Inquire& question, TimePoint now) const {
        const TraceRequest& request = question.traces.value();
        RankStatus status{.id = question.id, .made_at = now.time_since_epoch().count()};
        for (int rank = node * ranks_per_node; rank < (node + 1) * ranks_per_node; ++rank) {
            status.traces.push_back(trace_of(rank, request, now));
            if (request.detailed) status.ranks.push_back(state_of(rank));
        }
        return status;
    }

private:
    /// A step takes a second, and its collectives come close together.
    static Duration time_of(std::int64_t number) {
        return number / collectives_per_step * 1s + number % collectives_per_step * 10ms;
    }

    static std::vector<ProcessGroup> groups_of(int rank) {
        return {{fmt::format("dp{}", rank % ranks_per_node), "mesh_dp", nodes},
                {fmt::format("tp{}", rank / ranks_per_node), "mesh_tp", ranks_per_node},
                {"0", "default_pg", nodes * ranks_per_node}};
    }

    [[nodiscard]] bool has(Kind trouble, int rank) const { return trouble_ == trouble && rank == odd_rank; }

    [[nodiscard]] RankState state_of(int rank) const {
        RankState state{.rank = rank, .life = RankState::Life::running, .pid = 1000 + rank};
        state.place = has(Kind::missing, rank) ? "load_batch (train.py:17)" : "train_step (train.py:52)";
        state.stack = state.place;
        for (int depth = 0; depth < 30; ++depth) state.stack += fmt::format("\nrun_layer (trainer.py:{})", 100 + depth);
        return state;
    }

    [[nodiscard]] RankTrace trace_of(int rank, const TraceRequest& request, TimePoint now) const {
        const bool is_stalled = trouble_ != Kind::slow;
        RankTrace trace{.rank = rank,
                        .number = rank,
                        .pid = 1000 + rank,
                        .answered = true,
                        .quiet_for = is_stalled ? stall_warning : 0ms,
                        .waiting = is_stalled && !has(Kind::missing, rank)};
        const std::vector<ProcessGroup> groups = groups_of(rank);
        if (request.detailed) {
            trace.groups = groups;
            trace.collectives = collectives_of(rank, groups);
        }
        if (request.arrivals > 0) {
            for (const ProcessGroup& group : {groups[0], groups[1]})
                trace.arrivals.push_back(arrivals_of(rank, group, request.arrivals / 2, now));
        }
        return trace;
    }

    /// The last eight of each group, as the hook lists them. All ranks meet in the last group.
    [[nodiscard]] std::vector<Collective> collectives_of(int rank, const std::vector<ProcessGroup>& groups) const {
        const auto make = [](const ProcessGroup& group, std::int64_t number) {
            return Collective{group.name, "nccl", number, "all_reduce", "Float[1024, 4096]", 1 << 22, true};
        };
        std::vector<Collective> collectives;
        if (!has(Kind::missing, rank)) {
            Collective& awaited = collectives.emplace_back(make(groups.back(), awaited_number));
            awaited.finished = false;
            awaited.place = "train_step (train.py:52)";
            if (has(Kind::astray, rank)) awaited.operation = "broadcast";
        }
        for (std::int64_t back = 1; back <= 8; ++back) {
            for (const ProcessGroup& group : groups) collectives.push_back(make(group, awaited_number - back));
        }
        return collectives;
    }

    [[nodiscard]] Arrivals arrivals_of(int rank, const ProcessGroup& group, int count, TimePoint now) const {
        const Duration age = std::chrono::floor<Duration>(now - began_);
        const std::int64_t last = age / 1s * collectives_per_step - 1;
        const std::int64_t first = last - count + 1;
        const Duration delay = (has(Kind::slow, rank) ? 400ms : 0ms) + rank % 7 * 1ms;
        Arrivals arrivals{group.name, "nccl", group.size, first, age - time_of(first) - delay};
        for (std::int64_t number = first + 1; number <= last; ++number) {
            arrivals.gaps.push_back(time_of(number) - time_of(number - 1));
            if ((number + 1) % collectives_per_step == 0)
                arrivals.step_ends.push_back(static_cast<int>(number - first));
        }
        return arrivals;
    }

    Kind trouble_;
    TimePoint began_;
};

class TimedJob {
public:
    explicit TimedJob(Kind trouble) : ranks_{trouble, scene_.now} {
        for (int node = 0; node < nodes; ++node) {
            Join join = join_from(fmt::format("n{}", node + 1), nodes, node, ranks_per_node);
            join.stall_warning = stall_warning;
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
    if (arguments.size() != 1 || !kinds.contains(arguments[0])) reject_input("usage: verdict-time missing|astray|slow");
    const std::string expected = fmt::format("rank {} (n{}, pid {}) is {}", odd_rank, odd_rank / ranks_per_node + 1,
                                             1000 + odd_rank, arguments[0]);
    TimedJob job{kinds.at(arguments[0])};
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
