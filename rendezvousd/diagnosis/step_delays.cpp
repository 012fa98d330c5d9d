#include "rendezvousd/diagnosis/step_delays.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

namespace dlaunch {
namespace {

/// When a member came to each collective from `first` to `last`, counted from when the status was made.
std::vector<Duration> arrival_times(const Arrivals& arrivals, std::int64_t first, std::int64_t last) {
    std::vector<Duration> times(arrivals.gaps.size() + 1, -arrivals.first_age);
    std::inclusive_scan(arrivals.gaps.begin(), arrivals.gaps.end(), times.begin() + 1, std::plus{}, times.front());
    return {times.begin() + (first - arrivals.first_number), times.begin() + (last - arrivals.first_number) + 1};
}

/// When each collective was due, which is mostly when the first member came. But a broadcast holds only some members up
/// for a late one, and the others then run ahead: that shows in a member that was early and is now just as late.
std::vector<Duration> due_times(const std::vector<std::vector<Duration>>& times,
                                const std::vector<Duration>& earliest) {
    std::vector<Duration> due = earliest;
    auto held = times.begin();
    Duration lead{};
    for (std::size_t index = 1; index < due.size(); ++index) {
        const auto before = [&](const std::vector<Duration>& own) { return own[index - 1] - earliest[index - 1]; };
        const auto now = [&](const std::vector<Duration>& own) { return own[index] - earliest[index]; };
        const std::vector<Duration>& last = *std::ranges::max_element(times, {}, before);
        const Duration delay = before(last);
        const auto fell_behind = std::ranges::find_if(times, [&](const std::vector<Duration>& own) {
            return before(own) < delay / 4 && now(own) > delay * 3 / 4;
        });
        if (fell_behind != times.end() && now(last) > delay * 3 / 4 && delay > lead) {
            held = fell_behind;
            lead = delay;
        }
        lead = std::min(lead, now(*held));
        due[index] += lead;
    }
    return due;
}

/// Collectives that overlap, such as those of one backward pass, are all late by one delay, which counts once.
Duration total_delay(std::span<const Duration> own, std::span<const Duration> due) {
    Duration total{};
    Duration overlapping{};
    for (std::size_t index = 0; index < own.size(); ++index) {
        if (index > 0 && due[index] >= own[index - 1]) total += std::exchange(overlapping, {});
        overlapping = std::max(overlapping, own[index] - due[index]);
    }
    return total + overlapping;
}

}  // namespace

std::vector<std::size_t> StepDelays::late_members(Duration least_gap, int least_share) const {
    std::vector<std::size_t> order(delays.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater{}, [&](std::size_t member) { return delays[member]; });
    // Nobody can be kept waiting for longer than the step takes. Such a member only runs ahead, or its clock is
    // misread.
    if (delays[order.front()] > length + length / 4) return {};
    for (std::size_t count = order.size() / 2; count > 0; --count) {
        const Duration gap = delays[order[count - 1]] - delays[order[count]];
        // Work that is merely uneven spreads the others out too.
        const Duration spread = delays[order[count]] - delays[order.back()];
        if (gap < least_gap || gap * 100 < length * least_share || gap < 2 * spread) continue;
        order.resize(count);
        return order;
    }
    return {};
}

Duration StepDelays::usual_delay() const {
    std::vector<Duration> sorted = delays;
    const auto middle = sorted.begin() + (std::ssize(sorted) - 1) / 2;
    std::ranges::nth_element(sorted, middle);
    return *middle;
}

std::vector<StepDelays> measure_steps(const std::vector<const Arrivals*>& members, std::int64_t after) {
    std::int64_t first = 0;
    std::int64_t last = INT64_MAX;
    for (const Arrivals* arrivals : members) {
        if (arrivals->first_number < 0 || arrivals->first_number > INT64_MAX / 2 ||
            std::ssize(arrivals->gaps) > most_arrivals)
            return {};
        first = std::max(first, arrivals->first_number);
        last = std::min(last, arrivals->first_number + std::ssize(arrivals->gaps));
    }
    if (members.size() < 2 || first >= last) return {};

    std::vector<std::vector<Duration>> times;
    std::vector<Duration> earliest(static_cast<std::size_t>(last - first + 1), Duration::max());
    for (const Arrivals* arrivals : members) {
        times.push_back(arrival_times(*arrivals, first, last));
        std::ranges::transform(earliest, times.back(), earliest.begin(), std::ranges::min);
    }

    const std::vector<Duration> due = due_times(times, earliest);
    std::vector<StepDelays> steps;
    std::int64_t before = -1;
    for (const int position : members.front()->step_ends) {
        const std::int64_t end = members.front()->first_number + position;
        if (end < first || end > last || end <= before) continue;
        if (before >= 0 && end > after) {
            const auto from = static_cast<std::size_t>(before - first) + 1;
            const auto count = static_cast<std::size_t>(end - before);
            StepDelays& step = steps.emplace_back(StepDelays{end, earliest[from + count - 1] - earliest[from - 1]});
            for (const std::vector<Duration>& own : times)
                step.delays.push_back(
                    total_delay(std::span{own}.subspan(from, count), std::span{due}.subspan(from, count)));
        }
        before = end;
    }
    return steps;
}

}  // namespace dlaunch
