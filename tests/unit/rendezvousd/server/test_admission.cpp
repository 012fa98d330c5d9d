#include "rendezvousd/server/admission.hpp"
#include "rendezvousd/server/held_messages.hpp"
#include "rendezvousd/server/job_memory.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

using namespace dlaunch;

namespace {

/// A standing daemon's job of one node, whose ranks have run for a minute.
struct AdmissionScene : JobScene {
    explicit AdmissionScene(const std::string& launch = {}) : JobScene{true} {
        Join first = join_from("n1", 1);
        first.launch = launch;
        first.heartbeat_timeout = 2min;
        add(first);
        prepare();
        pass(1min);
    }

    /// For an agent that has just connected.
    Admission of(const Join& join) { return admit(join, {&job, job.last_round_formed()}, true, now, now); }

    Join newcomer = join_from("n2", 1);
};

}  // namespace

TEST_CASE("an agent of a launch whose job has ended gets that job's verdict") {
    AdmissionScene scene{"ours"};
    scene.from(0, Ended{});
    scene.newcomer.launch = "ours";
    CHECK(scene.of(scene.newcomer) == Admission::join);
    scene.add(scene.newcomer);
    CHECK(scene.sent<Verdict>(1).at(0).exit_code == 0);

    scene.newcomer.launch = "another";
    scene.newcomer.age = 1h;
    CHECK(scene.of(scene.newcomer) == Admission::start_job);
}

TEST_CASE("a daemon that has forgotten a launch does not start it again") {
    Join join = join_from("n1", 1);
    join.launch = "ours";
    CHECK(admit(join, {}, true, {}, {}) == Admission::start_job);
    join.job_has_begun = true;
    CHECK(admit(join, {}, true, {}, {}) == Admission::forgotten);
}

TEST_CASE("a peer belongs to a job that has ended only if it was started before that job's last round") {
    AdmissionScene scene;
    scene.from(0, Ended{});
    scene.newcomer.age = 61s;
    CHECK(scene.of(scene.newcomer) == Admission::join);

    SECTION("it was started later") { scene.newcomer.age = 59s; }
    SECTION("it runs another program") { scene.newcomer.program = "evaluate"; }
    SECTION("its job has another size") { scene.newcomer.members = 2; }
    CHECK(scene.of(scene.newcomer) == Admission::start_job);
}

TEST_CASE("a new job waits for a one-node job that may have ended unheard, and then takes its id") {
    AdmissionScene scene;
    CHECK(scene.of(scene.newcomer) == Admission::join);
    scene.job.link_closed(0, false, scene.now);
    CHECK(scene.of(scene.newcomer) == Admission::wait);
    scene.pass(1min);
    CHECK(scene.of(scene.newcomer) == Admission::replace_job);
    scene.job.abandon("a new job took its id");
    CHECK(Job{SavedJob{scene.job.record()}, scene.now}.describe_state() == "outcome unknown");
}

TEST_CASE("a gathering that has lost all its agents gives way, and is not kept as a job") {
    JobScene scene{true};
    const Join peer = join_from("n1", 2);
    scene.add(peer);
    const auto admission = [&] { return admit(join_from("n2", 2), {&scene.job}, true, scene.now, scene.now); };
    CHECK(admission() == Admission::join);
    scene.job.link_closed(0, false, scene.now);
    CHECK(admission() == Admission::replace_gathering);
}

TEST_CASE("an agent hears of a delay only while an order for it waits for the disk") {
    const TimePoint start = TimePoint{} + 1h;
    HeldMessages held;
    held.hold(Note{}, start);
    CHECK_FALSE(held.notice("the disk is full", start + 1h));

    held.hold(Round{}, start);
    CHECK_FALSE(held.notice("", start + 999ms));
    CHECK(contains(held.notice("", start + 1s).value_or(Delayed{}).reason, "does not answer"));
    CHECK(held.notice("the disk is full", start).value_or(Delayed{}).reason == "the disk is full");
    CHECK_FALSE(held.notice("the disk is full", start).value_or(Delayed{}).ends_ranks);
    held.hold(Stop{}, start);
    CHECK(held.notice("the disk is full", start).value_or(Delayed{}).ends_ranks);

    held.release(Round{}, start);
    held.release(Stop{}, start);
    CHECK_FALSE(held.notice("the disk is full", start + 1h));
}

TEST_CASE("a message counts with the memory that it takes, for as long as the job may keep it") {
    AdmissionScene scene;
    JobMemory memory;
    scene.newcomer.addresses.resize(10'000);
    memory.add_member(scene.newcomer);
    memory.review(scene.job);
    const std::size_t of_member = memory.bytes();
    CHECK(of_member > 10'000 * sizeof(std::string));

    const RankStatus status{.state = std::string(50'000, 's')};
    scene.job.answer(7, Query{}, scene.now);
    memory.add(status);
    memory.review(scene.job);
    CHECK(memory.bytes() > of_member + 50'000);
    scene.pass(1min - 1s);
    memory.review(scene.job);
    CHECK(memory.bytes() == of_member);

    JobMessage failure = RankFailed{.exit_code = 3, .evidence = {.excerpt = std::string(50'000, 'e')}};
    CHECK(cut_to_essentials(failure));
    CHECK(memory_of(failure) < 1000);
    CHECK(std::get<RankFailed>(failure).exit_code == 3);
}
