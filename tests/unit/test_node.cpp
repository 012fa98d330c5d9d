#include "agent/gpus.hpp"
#include "agent/library_network.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

TEST_CASE("the GPU variable is read as CUDA reads it") {
    const auto entries = [](const char* value) { return find_gpus({{"CUDA_VISIBLE_DEVICES", value}}).entries; };
    CHECK(entries("3, GPU-ab,MIG-x/1/0") == Strings{"3", "GPU-ab", "MIG-x/1/0"});
    CHECK(entries("0,2,-1,1") == Strings{"0", "2"});
    CHECK(entries("").empty());
    CHECK(entries("NoDevFiles").empty());
}

TEST_CASE("without the variable, only GPUs that have a device file count") {
    TemporaryFolder root;  // A stand-in for the driver's files.
    for (const int minor : {0, 1, 2}) {
        root.write(cat("proc/driver/nvidia/gpus/0000:1", minor, ":00.0/information"),
                   cat("Model: \t X\nDevice Minor: \t ", minor, '\n'));
        if (minor > 0) root.write(cat("dev/nvidia", minor), "");
    }
    CHECK(find_gpus({}, root.path()).entries == Strings{"0", "1"});
}

TEST_CASE("local agents share GPUs without overlap") {
    const GpuGrant grant{{"a", "b", "c"}};
    CHECK(take_share(grant, {0, 2}).entries == Strings{"a", "b"});
    CHECK(take_share(grant, {1, 2}).entries == Strings{"c"});
    CHECK(mentions(failure_of([&] { return take_share(grant, {.positions = {3}}); }), "only 3 GPUs"));
}

TEST_CASE("NCCL's own choice of interface is predicted") {
    std::vector<Interface> interfaces{{"lo", Address::loopback()}};
    const Environment environment{{"NCCL_CONF_FILE", "/dev/null"}};
    const auto after_adding = [&](const char* name, const char* address) {
        interfaces.push_back({name, *Address::parse(address)});
        return predict_nccl_address(interfaces, environment).text();
    };
    CHECK(after_adding("virbr0", "192.168.122.1") == "127.0.0.1");
    CHECK(after_adding("docker0", "172.17.0.1") == "172.17.0.1");
    CHECK(after_adding("em1", "10.0.0.1") == "10.0.0.1");
    CHECK(after_adding("em0", "10.0.0.2") == "10.0.0.1");
    CHECK(after_adding("ib0", "fe80::1") == "fe80::1");
    CHECK(predict_nccl_address(interfaces, {{"NCCL_SOCKET_FAMILY", "AF_INET"}}).text() == "10.0.0.1");
}

TEST_CASE("an interface named in NCCL's configuration file is the user's choice") {
    TemporaryFolder home;
    home.write(".nccl.conf", "NCCL_DEBUG=WARN\nNCCL_SOCKET_IFNAME==ib0\n");
    CHECK(user_chose_interface(nccl, {{"HOME", home.path()}}));
    CHECK_FALSE(user_chose_interface(gloo, {{"HOME", home.path()}}));
}
