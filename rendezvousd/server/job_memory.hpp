#pragma once

#include "rendezvousd/job/job.hpp"

namespace dlaunch {

/// Counts what one job may be keeping of its agents' messages, so that a standing daemon can limit that. It errs on the
/// high side.
class JobMemory {
public:
    JobMemory() = default;
    /// For a job that is read from the disk, or cut down to its header.
    explicit JobMemory(const SavedJob& saved);

    /// Counts a Join that adds a member. Something of a member is kept even after it has gone.
    void add_member(const Join& join);
    /// Counts any other message, before the job receives it.
    void add(const JobMessage& message);
    /// Takes off what the job has dropped since.
    void review(const Job& job);

    [[nodiscard]] std::size_t bytes() const {
        return for_life_ + for_attempt_ + for_inquiries_ + for_history_ + for_fences_;
    }

private:
    std::size_t for_life_ = 0;
    std::size_t for_attempt_ = 0;
    std::size_t for_inquiries_ = 0;
    std::size_t for_history_ = 0;
    std::size_t for_fences_ = 0;
    int attempt_ = -1;
};

/// Leaves of a message only what a job cannot do without, for a user who is at the limit. False if that is nothing.
[[nodiscard]] bool cut_to_essentials(JobMessage& message);

}  // namespace dlaunch
