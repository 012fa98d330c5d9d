#include <sys/resource.h>

#include "agent/node/cgroup.hpp"
#include "agent/node/library_network.hpp"
#include "agent/node/node_health.hpp"
#include "agent/plan/gpu_binding.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

namespace {

Strings entries_of(const GpuGrant& grant) {
    Strings entries;
    entries.reserve(grant.gpus.size());
    for (const GrantedGpu& gpu : grant.gpus) entries.push_back(gpu.entry);
    return entries;
}

GpuGrant grant_of(const char* list, const GpuInventory& inventory = {}) {
    return find_grant({{"CUDA_VISIBLE_DEVICES", list}}, inventory);
}

}  // namespace

TEST_CASE("the GPU variable is read as CUDA reads it") {
    CHECK(entries_of(grant_of("3, GPU-ab,MIG-x/1/0")) == Strings{"3", "GPU-ab", "MIG-x/1/0"});
    CHECK(entries_of(grant_of("0,2,-1,1")) == Strings{"0", "2"});
    CHECK(grant_of("", {{{"GPU-a"}}}).gpus.empty());
    CHECK(grant_of("NoDevFiles").gpus.empty());
}

TEST_CASE("a GPU list that means less than it seems to is noticed") {
    for (const char* list : {"0-3", "0 1", "0\uff0c1", "0;1", "0,,1", "0,x"}) {
        CHECK(entries_of(grant_of(list)) == Strings{"0"});
        CHECK(mentions(grant_of(list).mistyped, "which means only GPU 0"));
    }
    for (const char* list : {"all", "[0,1]", "\"0,1\"", ",1"}) CHECK(mentions(grant_of(list).mistyped, "means no GPU"));
    for (const char* list : {"", "-1", "NoDevFiles", "0, 1,", "0,-1,1", "GPU-ab"})
        CHECK(grant_of(list).mistyped.empty());
}

TEST_CASE("an index names a device only where CUDA's order is known") {
    const GpuInventory mixed{{{"GPU-slow", "0000:01:00.0", "T4"}, {"GPU-fast", "0000:02:00.0", "H100"}}};
    CHECK(grant_of("0", mixed).gpus.at(0).device.uuid.empty());
    CHECK(grant_of("GPU-f", mixed).gpus.at(0).device.model == "H100");
    CHECK(find_grant({{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"}}, mixed).gpus.at(0).device.model == "T4");
}

TEST_CASE("of the GPUs in /proc, only those with a device file count") {
    TemporaryFolder root;  // A stand-in for the driver's files.
    for (const int minor : {0, 1, 2}) {
        root.write(fmt::format("proc/driver/nvidia/gpus/0000:1{}:00.0/information", minor),
                   fmt::format("Model: \t X\nGPU UUID: \t GPU-????\nDevice Minor: \t {}\n", minor));
        if (minor > 0) root.write(fmt::format("dev/nvidia{}", minor), "");
    }
    const GpuGrant grant = find_grant({}, read_driver_files(root.path()));
    CHECK(entries_of(grant) == Strings{"0", "1"});
    CHECK(grant.gpus.at(0).device.bus_id == "0000:11:00.0");
    CHECK(grant.gpus.at(0).device.uuid.empty());
}

TEST_CASE("local agents share GPUs without overlap, and never widen a grant") {
    const GpuGrant grant = grant_of("5,6,7");
    CHECK(entries_of(take_share(grant, {0, 2})) == Strings{"5", "6"});
    CHECK(entries_of(take_share(grant, {1, 2})) == Strings{"7"});
    CHECK(mentions(failure_of([&] { return take_share(grant, {.positions = {3}}); }), "only 3 GPUs"));
    CHECK(take_share(grant_of(""), {.positions = {0}}).gpus.empty());
}

TEST_CASE("NCCL's own choice of interface is predicted") {
    std::vector<Interface> interfaces{{"lo", Address::loopback()}};
    const auto after_adding = [&](const char* name, const char* address) {
        interfaces.push_back({name, *Address::parse(address)});
        return predict_nccl_interface(interfaces, {})->name;
    };
    CHECK(after_adding("virbr0", "192.168.122.1") == "lo");
    CHECK(after_adding("docker0", "172.17.0.1") == "docker0");
    CHECK(after_adding("em1", "10.0.0.1") == "em1");
    CHECK(after_adding("em0", "10.0.0.2") == "em1");
    CHECK(after_adding("ib0", "fe80::1") == "ib0");
    CHECK(predict_nccl_interface(interfaces, {{"NCCL_SOCKET_FAMILY", "AF_INET"}})->name == "em1");
    CHECK_FALSE(predict_nccl_interface(interfaces, {{"NCCL_SOCKET_IFNAME", "en,eth"}}));
}

TEST_CASE("an interface named in NCCL's configuration file is the user's choice") {
    TemporaryFolder home;
    home.write(".nccl.conf", "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME==ib0\n");
    CHECK(user_chose_interface(nccl, {{"HOME", home.path()}}));
    CHECK_FALSE(user_chose_interface(gloo, {{"HOME", home.path()}}));
}

TEST_CASE("little locked memory matters only with InfiniBand") {
    rlimit before{};
    REQUIRE(::getrlimit(RLIMIT_MEMLOCK, &before) == 0);
    const rlimit low{65536, before.rlim_max};
    REQUIRE(::setrlimit(RLIMIT_MEMLOCK, &low) == 0);
    TemporaryFolder root;
    NodeReport report;
    check_limits(root.path(), report);
    CHECK(report.findings.empty());
    root.write("sys/class/infiniband/mlx5_0", "");
    check_limits(root.path(), report);
    ::setrlimit(RLIMIT_MEMLOCK, &before);
    CHECK(mentions(report.findings.at(0).text, "the limit is 64 KiB"));
}

TEST_CASE("the tightest quota of CPU time counts, in whole CPUs") {
    TemporaryFolder root;  // A stand-in for /proc and /sys.
    CHECK_FALSE(cpu_quota(root.path()));

    SECTION("version 2") {
        root.write("proc/self/cgroup", "0::/pod/container/task\n");
        root.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
        CHECK_FALSE(cpu_quota(root.path()));
        root.write("sys/fs/cgroup/pod/cpu.max", "450000 100000\n");
        CHECK(cpu_quota(root.path()) == 4);
        root.write("sys/fs/cgroup/pod/container/cpu.max", "400000 50000\n");
        CHECK(cpu_quota(root.path()) == 4);
        root.write("sys/fs/cgroup/pod/container/cpu.max", "10000 100000\n");
        CHECK(cpu_quota(root.path()) == 1);
    }
    SECTION("version 1, in a container that has its own group at the mount") {
        root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/a:b\n0::/\n");
        root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
        root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
        CHECK_FALSE(cpu_quota(root.path()));
        root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
        CHECK(cpu_quota(root.path()) == 3);
    }
    SECTION("a group inside a container that has no cgroup namespace") {
        root.write("proc/self/cgroup", "4:cpu,cpuacct:/machine/a\\x2db/job\n");
        root.write("proc/self/mountinfo",
                   "7 6 0:3 /machine/a\\134x2db /sys/fs/cgroup/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
                   "8 6 0:4 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n");
        root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
        root.write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "200000\n");
        CHECK(cpu_quota(root.path()) == 2);
    }
    SECTION("version 2 beside version 1") {
        root.write("proc/self/cgroup", "4:memory:/other\n0::/job\n");
        root.write("proc/self/mountinfo", "7 6 0:3 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n");
        root.write("sys/fs/cgroup/unified/job/cpu.max", "500000 100000\n");
        CHECK(cpu_quota(root.path()) == 5);
    }
    SECTION("a process outside its cgroup namespace is not under that one's quota") {
        root.write("proc/self/cgroup", "0::/../login\n");
        root.write("sys/fs/cgroup/cpu.max", "100000 100000\n");
        CHECK_FALSE(cpu_quota(root.path()));
    }
}
