#include <unistd.h>

#include <fstream>

#include "agent/evidence/file_wait.hpp"
#include "agent/evidence/gpu_evidence.hpp"
#include "agent/evidence/link_states.hpp"
#include "agent/evidence/process_sample.hpp"
#include "common/os/folder.hpp"
#include "common/text.hpp"
#include "rendezvousd/diagnosis/evidence_words.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

std::string evidence_text(const std::vector<NodeEvidence>& evidence) {
    std::string text;
    for (const NodeEvidence& seen : evidence) text += seen.text + '\n';
    return text;
}

}  // namespace

TEST_CASE("a process swaps only if it has pages in swap, faults, and the node reads from swap") {
    const ProcessSample before{.swapped_kib = 2048, .major_faults = 100};
    const ProcessSample faulting{.swapped_kib = 2048, .major_faults = 200};
    CHECK(describe_hindrance(before, faulting, 100) == "is swapping, with 2 MiB in swap");
    CHECK(describe_hindrance(before, before, 100).empty());
    CHECK(describe_hindrance(before, faulting, 0).empty());
    CHECK(describe_hindrance(before, {.major_faults = 200}, 100).empty());
}

TEST_CASE("a stop or a wait in a driver counts only if the thread has not run in between") {
    const auto sample = [](char state, std::int64_t switches) {
        return ProcessSample{.pid = -1, .held_threads = {{-1, {state, "os_acquire_rwlock", switches}}}};
    };
    CHECK(describe_hindrance(sample('T', 5), sample('T', 5), 0) == "is stopped by a signal");
    CHECK(describe_hindrance(sample('D', 5), sample('D', 5), 0) == "is stuck in the kernel, in os_acquire_rwlock");
    CHECK(describe_hindrance(sample('t', 5), sample('t', 9), 0).empty());
    CHECK(describe_hindrance(sample('D', 5), sample('D', 9), 0).empty());
}

TEST_CASE("the clients of a file server wait for it, and a FUSE server that is idle does not") {
    CHECK(waits_for_file_server("rpc_wait_bit_killable"));
    CHECK(waits_for_file_server("request_wait_answer"));
    CHECK_FALSE(waits_for_file_server("fuse_dev_do_read"));
    CHECK_FALSE(waits_for_file_server("futex_wait_queue"));
    CHECK_FALSE(waits_for_file_server(""));
    CHECK(describe_file_wait(-1, -1, "folio_wait_bit_common") == "waits for the disk");
}

TEST_CASE("a link that has gone down is evidence, and a port that is not used is none") {
    const std::filesystem::path root = std::filesystem::temp_directory_path() / fmt::format("links-{}", ::getpid());
    const auto set_port = [&](const char* device, const char* state) {
        const std::filesystem::path port = root / "sys/class/infiniband" / device / "ports/1";
        REQUIRE(make_folders(port));
        std::ofstream{port / "state"} << state << '\n';
    };
    const auto read_ports = [&] {
        LinkStates links = read_link_states(root);
        std::erase_if(links, [](const auto& link) { return !link.first.starts_with("InfiniBand"); });
        return links;
    };
    set_port("mlx5_0", "4: ACTIVE");
    set_port("mlx5_1", "1: DOWN");
    set_port("mlx5_2", "4: ACTIVE");
    LinkStates at_start = read_ports();
    set_port("mlx5_2", "2: INIT");
    LinkStates now = read_ports();
    remove_tree(root);

    at_start.insert({{"eth1", {true, "10.0.0.1"}}, {"veth7", {true}}, {"eth2", {}}});
    now.insert({{"eth2", {}}, {"eth3", {false, "10.3.0.1"}}});
    CHECK(evidence_text(describe_down_links(at_start, now)) ==
          "the link of InfiniBand port mlx5_2:1 has gone down\n"
          "the link of eth1 (10.0.0.1) has gone down\n"
          "the link of eth3 (10.3.0.1) is down, as it was when the job started\n");
}

TEST_CASE("only the Xids of the job's GPUs since its start are told") {
    const std::vector<std::string> records{
        "4,810,1000000,-;NVRM: Xid (PCI:0000:3b:00): 13, pid=1, name=earlier\n",
        "4,811,6000000,-;NVRM: Xid (PCI:0000:5e:00): 31, pid=2, name=another\n",
        "4,812,7000000,-;NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', GPU has fallen off the bus.\n",
        "4,813,8000000,-;NVRM: Xid (PCI:0000:3b:00): 79, again\n", "NVRM: Xid (PCI:0000:3b:00): "};
    CHECK(evidence_text(describe_xids(records, {{"0000:3b:00.0", "1"}}, TimePoint{5s})) ==
          "GPU 1 (0000:3b:00.0) has logged Xid 79\n");
}

TEST_CASE("a GPU has failed for good only by what no program brings about") {
    const GpuNames names{{"0000:3b:00.0", "1"}};
    const auto fault = [&](const GpuHealth& health, const std::string& xid) {
        const GpuInventory checked{.gpus = {{.bus_id = "0000:3b:00.0", .health = health}}};
        return find_fatal_gpu_fault(checked, {"4,812,7000000,-;NVRM: Xid (PCI:0000:3b:00): " + xid + ", pid=1"}, names,
                                    TimePoint{5s});
    };
    CHECK(fault({}, "31").empty());
    CHECK(fault({.recovery_action = 4}, "13").empty());
    CHECK(fault({.uncorrectable_errors = 2}, "94").empty());
    CHECK(fault({.unreachable = 999}, "31") == "GPU 1 (0000:3b:00.0) does not answer NVML (code 999)");
    CHECK(fault({}, "79") == "GPU 1 (0000:3b:00.0) has logged Xid 79");
    CHECK(fault({.recovery_action = 1}, "31") == "GPU 1 (0000:3b:00.0) needs a reset");
}

TEST_CASE("the one fault among many hosts' symptoms comes first, and others' text stays text") {
    RankStatus status;
    for (int rank = 0; rank < 100; ++rank) {
        status.ranks.push_back({.rank = rank, .host = fmt::format("n{}", rank)});
        status.node_evidence.push_back({status.ranks.back().host, "TCP retransmits", NodeEvidence::Kind::symptom});
    }
    status.node_evidence.push_back({"n99", "ib0\x1b is down", NodeEvidence::Kind::fault});
    CHECK(describe_all_evidence(status, 3) ==
          "\non n99, " + printable("ib0\x1b") + " is down\non n0, TCP retransmits\nand 99 more like these");
}
