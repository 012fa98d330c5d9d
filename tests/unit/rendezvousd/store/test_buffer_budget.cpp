#include <array>

#include "rendezvousd/store/buffer_budget.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

struct BudgetScene {
    static constexpr std::size_t limit = 1U << 20U;
    using Answer = BufferBudget::Answer;

    BudgetScene() { budget.set_limit(limit); }

    SharedValues shared;
    BufferBudget budget{shared};
    std::array<char, 3> clients{};
    BufferBudget::Holder first = &clients.at(0);
    BufferBudget::Holder second = &clients.at(1);
    BufferBudget::Holder third = &clients.at(2);
};

}  // namespace

TEST_CASE_METHOD(BudgetScene, "a client alone gets room however much it holds, and others wait in their order") {
    budget.hold(first, 10 * limit);
    CHECK(budget.ask(first) == Answer::granted);
    CHECK(budget.ask(third) == Answer::wait);
    CHECK(budget.ask(second) == Answer::wait);
    CHECK(budget.next_to_resume() == nullptr);

    budget.forget(first);
    CHECK(budget.next_to_resume() == third);
    CHECK(budget.next_to_resume() == second);
    CHECK_FALSE(budget.has_waiting());
    CHECK(budget.used() == 0);
}

TEST_CASE_METHOD(BudgetScene, "clients that wait for room do not wait for each other") {
    for (BufferBudget::Holder holder : {first, second, third}) budget.hold(holder, limit);
    CHECK(budget.ask(second) == Answer::wait);
    CHECK(budget.ask(third) == Answer::wait);
    budget.hold(first, 0);
    CHECK(budget.next_to_resume() == second);
    CHECK(budget.ask(second) == Answer::granted);
}

TEST_CASE_METHOD(BudgetScene, "once waiting for room is given up, clients are refused until somebody makes room") {
    budget.hold(first, limit);
    CHECK(budget.ask(second) == Answer::wait);
    budget.give_up();
    CHECK(budget.next_to_resume() == second);
    CHECK(budget.ask(second) == Answer::refused);
    CHECK(budget.ask(third) == Answer::refused);

    budget.hold(first, 0);
    CHECK(budget.ask(second) == Answer::granted);
    budget.hold(second, limit);
    CHECK(budget.ask(third) == Answer::wait);
}

TEST_CASE_METHOD(BudgetScene, "shared values and unsaved changes fill the buffers too") {
    SharedValue value = shared.share("k", std::string(limit, 'x'));
    CHECK(shared.share("k", *value) == value);
    shared.outdate("k");
    CHECK_FALSE(budget.has_room());
    value.reset();
    CHECK(budget.used() == 0);

    budget.add_unsaved(limit);
    CHECK(budget.disk_is_behind());
    CHECK(budget.ask(first) == Answer::wait);
    budget.remove_unsaved(limit);
    CHECK(budget.next_to_resume() == first);
}

TEST_CASE_METHOD(BudgetScene, "far past the limit on buffers nobody is left to wait") {
    budget.hold(first, 129 * limit);
    CHECK_FALSE(budget.is_overrun());
    budget.hold(second, limit);
    CHECK(budget.is_overrun());
    CHECK(budget.ask(third) == Answer::refused);
}
