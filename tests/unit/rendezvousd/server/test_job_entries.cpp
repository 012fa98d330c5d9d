#include <algorithm>
#include <csignal>

#include "rendezvousd/server/job_entries.hpp"
#include "tests/support/job_disk.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/rendezvousd/job/job_scene.hpp"

using namespace dlaunch;

namespace {

using EntryKind = JournalEntry::Kind;
using EntryNames = std::vector<std::string>;

/// A running job of a standing daemon, and its disk. Its nodes differ in size and role.
struct SavedScene : JobScene {
    SavedScene(int nodes, const Recovery& recovery) : JobScene{true} {
        for (int node = 0; node < nodes + recovery.spares; ++node) {
            Join& join = joins.emplace_back(join_from(fmt::format("n{}", node), nodes, {}, 1 + node % 3));
            join.role = node % 2 == 0 ? "trainer" : "reader";
            join.recovery = recovery;
            join.max_restarts = 1;
            add(join);
        }
        prepare();
        disk.save(job);
    }

    /// Saves, and names the entries beside the header that this wrote, or with "-" erased.
    EntryNames save() {
        EntryNames names;
        for (const JournalEntry& entry : disk.save(job)) {
            bytes_written += entry.bytes.value_or("").size();
            if (entry.kind != EntryKind::job) names.push_back((entry.bytes ? "" : "-") + entry.name);
        }
        return names;
    }

    void begin_next_attempt(int attempt) {
        from_all(Ended{attempt - 1, 1});
        prepare(attempt);
    }

    /// Restarts the daemon. Every agent calls again, on the link of the same number.
    void restart() {
        job = disk.restore(now);
        links = 0;
        history.clear();
        for (const Join& join : joins) add(join);
    }

    /// The bytes of the latest Round on each link; empty for a link that has none of that attempt.
    std::vector<std::string> rounds(int attempt) {
        std::vector<std::string> all;
        for (LinkId link = 0; link < links; ++link) {
            const std::vector<Round> own = sent<Round>(link);
            all.push_back(!own.empty() && own.back().attempt == attempt ? encode_job(own.back()) : "");
        }
        return all;
    }

    std::vector<Join> joins;
    JobDisk disk;
    std::size_t bytes_written = 0;
};

Join join_with_every_field() {
    return {.agent = "agent",
            .host = "host",
            .pid = 1,
            .members = 20,
            .node_rank = 3,
            .task = Task{4, 5},
            .ranks = 6,
            .role = "role",
            .max_restarts = 7,
            .hosted_store = false,
            .heartbeat_timeout = 8s,
            .join_timeout = 9s,
            .addresses = {"10.0.0.1"},
            .addresses_fixed = true,
            .master_named = true,
            .library_addresses = {"10.1.0.1", "10.2.0.1"},
            .report = {.version = "1.2.3", .clock_ms = -10, .gpus = 11, .facts = {{"MTU", "9000"}}},
            .recovery = {12, 2, 13, 14s, {15}},
            .life = 16,
            .stall_warning = 17s,
            .hang_timeout = 18s,
            .program = "train.py",
            .store_key_id = "key"};
}

}  // namespace

TEST_CASE("a job's settings and a member's data come back from the disk with all that their Join said") {
    const Join sent = join_with_every_field();
    const Route route{{Address::parse("10.0.0.9").value()}, {Address::parse("fd00::1").value()}};
    const std::string header = encode_record(HostedJobRecord{.job = {.settings = to_record(settings_of(sent))}});
    const std::string entry = encode_record(MemberRecord{.agent = to_record(member_of(sent, route))});

    const JobSettings settings = from_record(decode_job_record(header).value().job.settings);
    const Member member = from_record(decode_member_record(entry).value().agent);
    const Join rebuilt{.agent = member.agent,
                       .host = member.host,
                       .pid = member.pid,
                       .members = settings.members,
                       .node_rank = member.node_rank,
                       .task = member.task,
                       .ranks = member.ranks,
                       .role = member.role,
                       .max_restarts = settings.max_restarts,
                       .hosted_store = settings.hosted_store,
                       .heartbeat_timeout = settings.heartbeat_timeout,
                       .join_timeout = settings.join_timeout,
                       .addresses = member.addresses,
                       .addresses_fixed = member.addresses_fixed,
                       .master_named = member.master_named,
                       .library_addresses = member.library_addresses,
                       .report = member.report,
                       .recovery = settings.recovery,
                       .life = member.life,
                       .stall_warning = settings.stall_warning,
                       .hang_timeout = settings.hang_timeout,
                       .program = settings.program,
                       .store_key_id = settings.store_key_id};
    CHECK(encode_job(rebuilt) == encode_job(sent));
    CHECK(settings.of_tasks);
    CHECK(member.program == "train.py");
    CHECK(member.heartbeat_timeout == 8s);
    CHECK(member.route.local.address.text() == "10.0.0.9");
    CHECK(member.route.peer.address.text() == "fd00::1");
}

TEST_CASE("a record is not taken for one of another kind, nor when it is cut or has more after it") {
    const std::string bytes = encode_record(FormerRecord{2, {125, "lost"}});
    CHECK(decode_former_record(bytes).value().why.reason == "lost");
    CHECK_FALSE(decode_member_record(bytes));
    CHECK_FALSE(decode_job_record(bytes));
    CHECK_FALSE(decode_former_record(bytes.substr(0, bytes.size() - 1)));
    CHECK_FALSE(decode_former_record(bytes + "x"));
}

TEST_CASE("nothing is saved before the first round, and then each member that is still there") {
    JobScene scene{true};
    JobDisk disk;
    scene.add(join_from("n1", 2));
    scene.job.link_closed(0, false, scene.now);
    scene.add(join_from("n2", 2));
    CHECK(disk.save(scene.job).empty());
    scene.add(join_from("n3", 2));
    CHECK(disk.save(scene.job).size() == 3);
    scene.from_all(Heartbeat{});
    CHECK(disk.save(scene.job).empty());
}

TEST_CASE("when a spare replaces one node of many, only those two are saved") {
    SavedScene scene{200, {.spares = 1}};
    CHECK(scene.disk.entries().size() == 1 + 201);
    scene.job.link_closed(7, true, scene.now);
    CHECK(scene.save() == EntryNames{"1/7", "1/n7"});
    scene.begin_next_attempt(1);
    CHECK(scene.sent<Round>(200).at(0).placement.node_rank == 7);
    CHECK(scene.save() == EntryNames{"-1/7", "1/200"});
}

TEST_CASE("when a job shrinks by one node, the others are not saved again although their ranks change") {
    const auto bytes_for = [](int nodes) {
        SavedScene scene{nodes, {.least_members = 1}};
        scene.job.link_closed(1, true, scene.now);
        CHECK(scene.save() == EntryNames{"1/1", "1/n1"});
        scene.begin_next_attempt(1);
        CHECK(scene.sent<Round>(2).at(1).placement.node_rank == 1);
        CHECK(scene.save() == EntryNames{"-1/1"});
        return scene.bytes_written;
    };
    // Neither size leaves room for a list of the nodes' sizes in the Round, which has a limit of its own.
    CHECK(bytes_for(300) == bytes_for(1200));
}

TEST_CASE("a restart with the same members saves only the header") {
    SavedScene scene{20, {}};
    scene.from(3, RankFailed{.exit_code = 1});
    scene.begin_next_attempt(1);
    CHECK(scene.save().empty());
    CHECK(scene.disk.restore(scene.now).progress().restarts == 1);
}

TEST_CASE("a restored job repeats each agent's Round, and writes nothing") {
    SavedScene scene{6, {.least_members = 2, .spares = 2}};
    int attempt = 0;
    // Spares take the first two places, and then the job shrinks.
    for (const LinkId lost : {3U, 0U, 4U, 1U}) {
        scene.job.link_closed(lost, true, scene.now);
        scene.begin_next_attempt(++attempt);
        scene.save();
        const std::vector<std::string> before = scene.rounds(attempt);
        REQUIRE(std::ranges::count(before, "") == 8 - scene.job.progress().nodes);

        scene.restart();
        CHECK(scene.rounds(attempt) == before);
        CHECK(scene.sent<Dismissed>(lost).size() == 1);
        CHECK(scene.save().empty());
    }
    CHECK(scene.job.progress().nodes == 4);
}

TEST_CASE("a node that is gone still counts in the ranks of a restored round") {
    SavedScene scene{5, {.least_members = 2}};
    scene.from(0, Ended{});
    scene.from(2, Ended{});
    scene.job.link_closed(2, true, scene.now);
    scene.save();
    std::vector<std::string> before = scene.rounds(0);
    before.at(2).clear();
    scene.restart();
    CHECK(scene.rounds(0) == before);
}

TEST_CASE("a member that is leaving is restored as such") {
    SavedScene scene{3, {.least_members = 1}};
    scene.from(1, StopRequest{.signal = SIGTERM, .may_leave = true});
    CHECK(scene.save() == EntryNames{"1/1"});
    scene.restart();
    CHECK(scene.sent<Stop>(0).size() == 1);
    scene.begin_next_attempt(1);
    CHECK(scene.sent<Verdict>(1).at(0).exit_code == 128 + SIGTERM);
    CHECK(scene.job.progress().nodes == 2);
    CHECK(scene.job.progress().restarts == 0);
}

TEST_CASE("a job that has ended is one entry, which knows its agents, and forgetting it leaves none") {
    SavedScene scene{4, {.spares = 2}};
    scene.job.link_closed(0, true, scene.now);
    scene.begin_next_attempt(1);
    scene.save();
    scene.job.link_closed(5, true, scene.now);
    scene.from_all(Ended{1});
    scene.save();
    CHECK(scene.disk.entries().size() == 1);

    const Job restored = scene.disk.restore(scene.now);
    CHECK(restored.describe_state() == "exited 0");
    for (const Join& join : scene.joins) CHECK(restored.knows(join.agent));
    scene.disk.write({entry_to_forget({.serial = 1})});
    CHECK(scene.disk.empty());
}

TEST_CASE("entries that do not make a whole job are refused") {
    const SavedScene scene{3, {}};
    std::vector<JournalEntry> entries = scene.disk.entries();
    const auto failure = [&] { return failure_of([&] { return load_jobs(entries); }); };
    REQUIRE(failure() == "no failure");

    SECTION("a member is missing") {
        entries.pop_back();
        CHECK(mentions(failure(), "job #1 of '' do not make a whole job"));
    }
    SECTION("the header is missing") {
        entries.erase(entries.begin());
        CHECK(mentions(failure(), "the entry '1/0' of '' cannot be read"));
    }
    SECTION("a member is another user's") {
        entries.back().user = "bob";
        CHECK(mentions(failure(), "the entry '1/2' of 'bob' cannot be read"));
    }
}
