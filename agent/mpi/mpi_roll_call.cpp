#include "agent/mpi/mpi_roll_call.hpp"

#include <algorithm>

namespace dlaunch {

MpiRollCall::MpiRollCall(int first_rank, int ranks) {
    for (int index = 0; index < ranks; ++index) ranks_.try_emplace(first_rank + index);
}

bool MpiRollCall::initialized(int rank) {
    Rank& own = ranks_.at(rank);
    if (own.state != State::outside) return false;
    own.state = State::inside;
    if (++own.worlds <= worlds_) return false;
    worlds_ = own.worlds;
    return true;
}

void MpiRollCall::finalized(int rank) {
    if (State& state = ranks_.at(rank).state; state == State::inside) state = State::outside;
}

bool MpiRollCall::exited(int rank) {
    State& state = ranks_.at(rank).state;
    const bool was_inside = state == State::inside;
    state = was_inside ? State::reported : State::exited;
    ++exited_;
    return was_inside;
}

std::vector<int> MpiRollCall::absent() const {
    const auto waits = [&](const auto& rank) {
        return rank.second.state == State::inside && rank.second.worlds == worlds_;
    };
    std::vector<int> absent;
    if (std::ranges::none_of(ranks_, waits)) return absent;
    for (const auto& [number, rank] : ranks_) {
        if (rank.worlds < worlds_) absent.push_back(number);
    }
    return absent;
}

std::optional<int> MpiRollCall::take_one_that_left() {
    if (worlds_ == 0 || exited_ == 0) return std::nullopt;
    for (const int number : absent()) {
        if (State& state = ranks_.at(number).state; state == State::exited) {
            state = State::reported;
            return number;
        }
    }
    return std::nullopt;
}

}  // namespace dlaunch
