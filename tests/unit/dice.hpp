#pragma once

#include <algorithm>
#include <random>
#include <vector>

/// Choices that a seed repeats.
class Dice {
public:
    explicit Dice(unsigned seed) : engine_{seed} {}

    int below(int limit) { return static_cast<int>(engine_() % static_cast<unsigned>(limit)); }

    template <class Item>
    void shuffle(std::vector<Item>& items) {
        std::ranges::shuffle(items, engine_);
    }

private:
    std::mt19937 engine_;
};
