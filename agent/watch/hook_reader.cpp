#include "agent/watch/hook_reader.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "agent/watch/hook_answer.hpp"
#include "agent/watch/hooked_process.hpp"
#include "agent/watch/python_stack.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

/// A thread that has not begun to answer by then cannot get the GIL.
constexpr Duration gil_timeout = 2s;
/// The same in a routine look, which every rank of the job waits for.
constexpr Duration routine_gil_timeout = 1s;
constexpr Duration faulthandler_timeout = 1s;
constexpr Duration poll_interval = 20ms;
/// Each takes a descriptor.
constexpr std::size_t most_workers_asked = 256;
constexpr std::size_t most_workers_shown = 2;

struct Exchange {
    const HookReader::Target* target = nullptr;
    HookedProcess process;
    bool awaited = false;
    std::string answer;
};

std::vector<Exchange> choose_processes(const std::vector<HookReader::Target>& targets, bool with_stacks) {
    using enum HookedProcess::Thread;
    std::vector<Exchange> exchanges;
    for (const HookReader::Target& target : targets) {
        std::size_t room = std::max<std::size_t>(most_workers_asked / targets.size(), 2);
        for (const pid_t pid : target.family) {
            std::optional<HookedProcess> process = room > 0 ? HookedProcess::find(pid) : std::nullopt;
            if (!process) continue;
            // Of the processes without a thread, only the rank's own is worth a signal.
            const bool has_wanted_stack = with_stacks && (pid == target.main || process->thread() == of_worker);
            if (process->thread() != of_rank && !has_wanted_stack) continue;
            exchanges.push_back({&target, std::move(*process)});
            --room;
        }
    }
    return exchanges;
}

/// Files raise no event that a thread can wait for. `is_over` gets an answer as it was, and as it is.
template <class IsOver>
void await_answers(std::vector<Exchange>& exchanges, TimePoint deadline, IsOver is_over) {
    while (std::ranges::any_of(exchanges, &Exchange::awaited) && Clock::now() < deadline) {
        std::this_thread::sleep_for(poll_interval);
        for (Exchange& exchange : exchanges) {
            if (!exchange.awaited) continue;
            const std::string before = std::exchange(exchange.answer, exchange.process.read());
            exchange.awaited = !is_over(before, exchange.answer);
        }
    }
}

void ask_threads(std::vector<Exchange>& exchanges, int id, bool with_stacks,
                 const std::optional<TraceRequest>& request) {
    const TraceRequest asked = request.value_or(TraceRequest{});
    const std::string_view with_trace = asked.detailed ? "collectives" : "progress";
    const std::string question = fmt::format("ask {} {} {} {}\n", id, request ? with_trace : "stack",
                                             asked.patience.count(), std::clamp(asked.arrivals, 0, most_arrivals));
    const std::string end = fmt::format("\nend {}\n", id);
    for (Exchange& exchange : exchanges) exchange.awaited = exchange.process.ask(question);
    const TimePoint began = Clock::now();
    const TimePoint must_begin_by = began + (with_stacks ? gil_timeout : routine_gil_timeout);
    await_answers(exchanges, began + hook_timeout - faulthandler_timeout,
                  [&](const std::string&, const std::string& answer) {
                      return answer.ends_with(end) || (answer == question && Clock::now() >= must_begin_by);
                  });
}

void interrupt_the_silent(std::vector<Exchange>& exchanges) {
    for (Exchange& exchange : exchanges)
        exchange.awaited = PythonStack::parse(exchange.answer).empty() && exchange.process.interrupt();
    // faulthandler marks no end.
    await_answers(exchanges, Clock::now() + faulthandler_timeout,
                  [](const std::string& before, const std::string& answer) {
                      return answer == before && answer.ends_with('\n') && !PythonStack::parse(answer).empty();
                  });
}

void note_worker(pid_t pid, const PythonStack& whole, RankState& rank) {
    const PythonStack stack = whole.of_worker();
    if (stack.is_at_work() && rank.workers.size() < most_workers_shown &&
        std::ranges::count(rank.workers, stack.place(), &WorkerState::place) == 0)
        rank.workers.push_back({pid, stack.place(), stack.text()});
}

}  // namespace

void HookReader::read(const std::vector<Target>& targets, bool with_stacks, const std::optional<TraceRequest>& request,
                      RankStatus& status) {
    const std::scoped_lock lock{turn_};
    std::vector<Exchange> exchanges = choose_processes(targets, with_stacks);
    ask_threads(exchanges, ++questions_, with_stacks, request);
    if (with_stacks) interrupt_the_silent(exchanges);

    status.made_at = Clock::now().time_since_epoch().count();
    const std::int64_t wall_now_ms = wall_clock_ms();
    for (const auto& [target, process, awaited, answer] : exchanges) {
        RankState& rank = status.ranks.at(target->index);
        const pid_t pid = process.pid();
        const PythonStack stack = PythonStack::parse(answer);
        std::optional<RankTrace> trace = parse_trace(answer, wall_now_ms);
        if (trace) numbers_[pid] = trace->number;
        const bool has_groups = numbers_.contains(pid) && process.thread() == HookedProcess::Thread::of_rank;
        if (pid == target->main) {
            rank.stack = stack.text();
            rank.place = stack.place();
        } else if (!has_groups || !request) {
            note_worker(pid, stack, rank);
        }
        if (!request || !has_groups) continue;

        // One that is on its way out answers no more.
        if (!trace && pid == target->main && request->detailed) trace = read_last_trace(target->last_trace_file);
        RankTrace& added = status.traces.emplace_back(std::move(trace).value_or(RankTrace{.number = numbers_.at(pid)}));
        added.rank = rank.rank;
        added.pid = pid;
        if (pid == target->main) continue;
        added.stack = stack.text();
        added.place = stack.place();
    }
}

}  // namespace dlaunch
