#include "agent/diagnosis/stack_collection.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

constexpr int most_at_once = 8;
constexpr std::size_t most_output = 4U << 20U;

std::string advise(const ProcessView& process, const std::vector<StackReader>& readers, bool may_pause) {
    const bool has_py_spy = !readers.empty() && readers.front().kind == StackReader::Kind::py_spy;
    if (!process.python.empty() && !has_py_spy)
        return fmt::format("for Python's stacks, install py-spy on {} (pip install py-spy)", this_host());
    if (!readers.empty() || process.life == RankState::Life::in_kernel) return {};
    if (!may_pause) return "`dlaunchctl stacks` shows more, pausing each rank for a moment";
    return fmt::format("for stacks, install eu-stack (elfutils) or gdb on {}", this_host());
}

}  // namespace

StackCollection::StackCollection(EventLoop& loop, Environment environment, RankStatus status,
                                 const std::vector<StackTarget>& targets, bool may_pause,
                                 std::function<void(RankStatus)> done)
    : loop_{loop},
      environment_{std::move(environment)},
      status_{std::move(status)},
      done_{std::move(done)},
      deadline_{loop} {
    // Fetching symbols from the network would use up the deadline.
    environment_.erase("DEBUGINFOD_URLS");
    for (const auto& [index, process, readers] : targets) {
        status_.ranks[index].stack = process.kernel_frame;
        status_.ranks[index].stack_advice = advise(process, readers, may_pause);
        tasks_.push_back({index, process, readers});
    }
    deadline_.after(stack_timeout, [this] {
        for (const Task& task : tasks_) {
            status_.ranks[task.index].stack_advice = fmt::format(
                "{} gave no stack within {} on {}", task.readers.front().name(), describe(stack_timeout), this_host());
        }
        finish();
    });
    proceed();
}

void StackCollection::proceed() {
    int running = 0;
    for (auto task = tasks_.begin(); task != tasks_.end() && running < most_at_once;) {
        try {
            if (!task->child && !task->readers.empty()) {
                task->child =
                    std::make_unique<ChildProcess>(ChildProcess::Options{task->readers.front().words, environment_});
                task->watch = std::make_unique<Watch>(loop_, task->child->output());
                listen(task);
            }
        } catch (const Failure& failure) {
            status_.ranks[task->index].stack_advice = failure.what();
        }
        running += task->child ? 1 : 0;
        task = task->child ? std::next(task) : tasks_.erase(task);
    }
    if (tasks_.empty()) deadline_.soon([this] { finish(); });
}

void StackCollection::listen(TaskRef task) {
    task->watch->when_readable([this, task] {
        std::array<char, 16384> chunk{};
        const ssize_t got = ::read(task->child->output(), chunk.data(), chunk.size());
        if (got > 0) task->output.append(chunk.data(), static_cast<std::size_t>(got));
        if (got == 0 || task->output.size() > most_output) {
            reader_ended(task);
        } else {
            listen(task);
        }
    });
}

void StackCollection::reader_ended(TaskRef task) {
    task->watch.reset();
    task->child.reset();
    const StackReader reader = task->readers.front();
    task->readers.erase(task->readers.begin());
    const std::string output = std::exchange(task->output, {});

    RankState& rank = status_.ranks[task->index];
    if (std::string stack = parse_stack(reader.kind, output, task->process.pid); !stack.empty()) {
        rank.stack = std::move(stack);
        if (reader.kind == StackReader::Kind::py_spy || task->process.python.empty()) rank.stack_advice.clear();
        task->readers.clear();
    } else if (rank.stack_advice.empty()) {
        rank.stack_advice = fmt::format(
            "{} failed on {}: {}", reader.name(), this_host(),
            printable(split(trim(output.substr(contains(output, "Error") ? output.find("Error") : 0)), '\n').front()));
    }
    proceed();
}

void StackCollection::finish() {
    tasks_.clear();
    std::exchange(done_, nullptr)(std::move(status_));
}

}  // namespace dlaunch
