#pragma once

#include <map>
#include <optional>
#include <vector>

namespace dlaunch {

/// Which of this node's ranks have called MPI_Init and MPI_Finalize. MPI itself waits for a missing one for ever.
///
/// A rank that is a script may run several MPI programs in turn, and each is a world of all ranks.
class MpiRollCall {
public:
    MpiRollCall(int first_rank, int ranks);

    /// Returns whether the rank is the first here to enter its world.
    [[nodiscard]] bool initialized(int rank);
    void finalized(int rank);
    /// Notes that the rank has exited 0. Returns whether it was between the two calls.
    [[nodiscard]] bool exited(int rank);

    [[nodiscard]] bool is_inside(int rank) const { return ranks_.at(rank).state == State::inside; }
    /// The ranks that are not in the world which another here has entered, and has not left.
    [[nodiscard]] std::vector<int> absent() const;
    /// One of those that has exited. Each is given once.
    [[nodiscard]] std::optional<int> take_one_that_left();

private:
    enum class State { outside, inside, exited, reported };
    struct Rank {
        State state = State::outside;
        int worlds = 0;
    };

    std::map<int, Rank> ranks_;
    int worlds_ = 0;
    int exited_ = 0;
};

}  // namespace dlaunch
