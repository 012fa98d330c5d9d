#pragma once

#include <list>

#include "agent/diagnosis/stack_readers.hpp"
#include "common/os/child_process.hpp"
#include "common/os/event_loop.hpp"

namespace dlaunch {

/// A rank whose stack is wanted.
struct StackTarget {
    /// Its position among the ranks of the status.
    std::size_t index = 0;
    ProcessView process;
    /// The best first.
    std::vector<StackReader> readers;
};

/// Fills in the stacks of one node's ranks, a few at a time and within a deadline. A rank whose stack cannot be
/// had keeps what /proc says.
class StackCollection {
public:
    /// `done` may destroy the collection.
    StackCollection(EventLoop& loop, Environment environment, RankStatus status,
                    const std::vector<StackTarget>& targets, bool may_pause, std::function<void(RankStatus)> done);

private:
    struct Task {
        std::size_t index = 0;
        ProcessView process;
        /// Those still to try; the first is running if there is a child.
        std::vector<StackReader> readers;
        std::unique_ptr<ChildProcess> child;
        std::unique_ptr<Watch> watch;
        std::string output;
    };
    using TaskRef = std::list<Task>::iterator;

    void proceed();
    void listen(TaskRef task);
    void reader_ended(TaskRef task);
    void finish();

    EventLoop& loop_;
    Environment environment_;
    RankStatus status_;
    std::function<void(RankStatus)> done_;
    std::list<Task> tasks_;
    Timer deadline_;
};

}  // namespace dlaunch
