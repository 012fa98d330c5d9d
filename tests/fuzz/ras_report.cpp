// A report of NCCL's RAS, as JSON or as text, through to the verdict on a job of four ranks.

#include "agent/watch/ras_tracker.hpp"
#include "rendezvousd/diagnosis/holdup.hpp"
#include "rendezvousd/diagnosis/ras_traces.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {

void fuzz(std::string_view input) {
    const std::optional<RasReport> report = input.starts_with('{') ? parse_ras_json(input) : parse_ras_text(input);
    if (!report) return;
    RasTracker tracker;
    for (const Duration time : {Duration{0s}, Duration{2s}}) tracker.note(*report, TimePoint{} + time);
    RankStatus status{.traces = tracker.traces(1s)};
    for (int rank = 0; rank < 4; ++rank) {
        const auto index = static_cast<std::size_t>(rank);
        status.ranks.push_back({.rank = rank,
                                .life = rank == 2 ? RankState::Life::stopped : RankState::Life::running,
                                .pid = index < status.traces.size() ? status.traces[index].pid : 0});
    }
    for (const RankTrace& trace : status.traces) expect(memory_of(trace) < (24U << 10U), "a trace fits a message");
    place_ras_traces({}, status);
    if (const std::optional<Holdup> holdup = compare_collectives(status, 1s))
        expect(holdup->summary.find_first_of("\n\x1b") == std::string::npos, "a headline is one printable line");
}

}  // namespace dlaunch
