#include "agent/sweep/gpu_choice.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;
using Positions = std::vector<int>;

namespace {

Claim holds(const std::string& job, const std::string& devices, bool narrowed = false) {
    return {.job = job, .holder = "job " + job, .devices = words(devices), .narrowed = narrowed};
}

GpuRequest needs(int count) { return {.job = "own", .devices = words("a b c d"), .needed = count}; }

Environment variables(const std::string& text) { return from_assignments(words(text)); }

}  // namespace

TEST_CASE("a job whose GPUs nobody has takes the first, and its ranks see no change") {
    const GpuChoice choice = choose_gpus(needs(2), {holds("elsewhere", "x y")});
    CHECK(choice.positions == Positions{0, 1});
    CHECK(!choice.narrowed);
    CHECK(choice.holders.empty());
}

TEST_CASE("a job beside others is narrowed to the first free GPUs") {
    const GpuChoice choice = choose_gpus(needs(2), {holds("one", "a"), holds("two", "c")});
    CHECK(choice.positions == Positions{1, 3});
    CHECK(choice.narrowed);
    CHECK(choice.holders.empty());
    CHECK(choose_gpus(needs(2), {holds("one", "d")}).narrowed);
}

TEST_CASE("a job that does not fit gets what it would alone, and learns who is in the way") {
    const GpuChoice choice = choose_gpus(needs(2), {holds("one", "a b"), holds("one", "c"), holds("far", "x")});
    CHECK(choice.positions == Positions{0, 1});
    CHECK(!choice.narrowed);
    CHECK(choice.free == 1);
    CHECK(choice.holders == Strings{"job one"});
    CHECK(choose_gpus(needs(9), {}).positions == Positions{0, 1, 2, 3});
}

TEST_CASE("chosen GPUs are all taken, and never exchanged") {
    GpuRequest request = needs(1);
    request.chosen = true;
    const GpuChoice choice = choose_gpus(request, {holds("one", "a")});
    CHECK(choice.positions == Positions{0, 1, 2, 3});
    CHECK(!choice.narrowed);
    CHECK(choice.holders == Strings{"job one"});
}

TEST_CASE("the GPUs of a user's step are left alone if there are others, and never waited for") {
    GpuRequest request = needs(2);
    request.in_steps = {0, 2};
    CHECK(choose_gpus(request, {}).positions == Positions{1, 3});
    const GpuChoice choice = choose_gpus(request, {holds("one", "b")});
    CHECK(choice.positions == Positions{0, 2});
    CHECK(choice.holders.empty());
}

TEST_CASE("a task follows the first of its job, and another agent of the job is not in the way") {
    GpuRequest request = needs(2);
    CHECK(choose_gpus(request, {holds("own", "a b")}).positions == Positions{0, 1});
    request.is_task = true;
    const GpuChoice choice = choose_gpus(request, {holds("own", "c d", true)});
    CHECK(choice.positions == Positions{2, 3});
    CHECK(choice.narrowed);
}

TEST_CASE("a list of GPUs is the user's choice unless the scheduler has set it") {
    const auto is_chosen = [](const std::string& now, const std::string& from_scheduler) {
        return is_users_choice(find_grant(variables(now), {.gpus = {{}, {}}}), variables(now),
                               variables(from_scheduler));
    };
    CHECK(!is_chosen("", ""));
    CHECK(!is_chosen("CUDA_VISIBLE_DEVICES=", ""));
    CHECK(is_chosen("CUDA_VISIBLE_DEVICES=0,1", ""));
    CHECK(is_chosen("ROCR_VISIBLE_DEVICES=1", "ROCR_VISIBLE_DEVICES=0,1"));
    CHECK(!is_chosen("CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_ON_NODE=2", "CUDA_VISIBLE_DEVICES=0,1"));
    CHECK(is_chosen("CUDA_VISIBLE_DEVICES=0,1 SLURM_GPUS_ON_NODE=4", "CUDA_VISIBLE_DEVICES=0,1"));
}

TEST_CASE("a GPU has one name in all steps of a job") {
    const auto names = [](const std::string& now, const std::string& from_scheduler, const GpuInventory& found = {}) {
        return name_devices(find_grant(variables(now), found), variables(from_scheduler));
    };
    CHECK(names("CUDA_VISIBLE_DEVICES=1", "", {.gpus = {{"GPU-a"}, {"GPU-b"}}}) == Strings{"GPU-b"});
    CHECK(names("CUDA_VISIBLE_DEVICES=3,MIG-x", "") == Strings{"3", "MIG-x"});
    CHECK(names("CUDA_VISIBLE_DEVICES=1", "CUDA_VISIBLE_DEVICES=0,1 SLURM_JOB_GPUS=4,6") == Strings{"6"});
    CHECK(names("CUDA_VISIBLE_DEVICES=0", "CUDA_VISIBLE_DEVICES=0 SLURM_JOB_GPUS=4,6 SLURM_STEP_GPUS=6") ==
          Strings{"6"});
    CHECK(names("CUDA_VISIBLE_DEVICES=0", "CUDA_VISIBLE_DEVICES=0 SLURM_STEP_GPUS=4,6 SLURM_STEP_ID=2") ==
          Strings{"0 of step 2"});
}
