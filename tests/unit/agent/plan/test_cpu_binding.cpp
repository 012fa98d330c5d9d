#include <cstdlib>
#include <numeric>

#include "agent/plan/cpu_binding.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Mode = BindingPolicy::Cpus;

namespace {

std::vector<int> first_cpus(int count) {
    std::vector<int> cpus(static_cast<std::size_t>(count));
    std::iota(cpus.begin(), cpus.end(), 0);
    return cpus;
}

/// The CPUs of one rank for each GPU.
std::string bind_all(Mode mode, const Topology& topology, const std::vector<GrantedGpu>& gpus,
                     const std::vector<int>& allowed = first_cpus(256)) {
    std::vector<std::string> sets;
    sets.reserve(gpus.size());
    for (const GrantedGpu& gpu : gpus) sets.push_back(number_ranges(choose_cpus(mode, topology, allowed, {gpu}, gpus)));
    return join(sets, " | ");
}

/// hwloc's own descriptions of real machines are not part of this project. So the tests that need them are hidden, and
/// tests/e2e/agent/test_topologies.py runs them or reports them as skipped.
Topology load_recorded(const std::string& name) {
    const char* folder = std::getenv("DLAUNCH_TEST_TOPOLOGIES");
    const std::filesystem::path path = std::filesystem::path{folder != nullptr ? folder : ""} / name;
    REQUIRE(std::filesystem::exists(path));
    ::setenv("HWLOC_XMLFILE", path.c_str(), 1);
    auto topology = load_topology();
    ::unsetenv("HWLOC_XMLFILE");
    REQUIRE(topology);
    return topology.value_or(Topology{});
}

}  // namespace

TEST_CASE("each mode of CPU binding") {
    // One socket of two NUMA nodes. Each has five cores, of two threads, under caches of two and three cores.
    Topology topology{.nodes_near = {{"a", {0}}, {"b", {0}}, {"c", {0}}, {"d", {1}}, {"e", {}}}};
    for (int cpu = 0; cpu < 20; ++cpu) {
        const int core = cpu / 2;
        topology.cpus.push_back({cpu, core, 2 * (core / 5) + (core % 5 < 2 ? 0 : 1), core / 5, 0});
    }
    const std::vector<GrantedGpu> gpus{{"0", {.bus_id = "a"}},
                                       {"1", {.bus_id = "b"}},
                                       {"2", {.bus_id = "c"}},
                                       {"3", {.bus_id = "d"}},
                                       {"4", {.bus_id = "e"}}};
    CHECK(bind_all(Mode::node, topology, gpus) == "0-9 | 0-9 | 0-9 | 10-19 | ");
    CHECK(bind_all(Mode::socket, topology, gpus) == "0-19 | 0-19 | 0-19 | 0-19 | ");
    CHECK(bind_all(Mode::exclusive, topology, gpus) == "0-3 | 4-7 | 8-9 | 10-19 | ");
    CHECK(bind_all(Mode::core_complex, topology, gpus) == "4-9 | 0-3 | 4-9 | 14-19 | ");

    // Inside the inherited set: too few cores are shared, and none at all leaves a rank unbound.
    CHECK(bind_all(Mode::exclusive, topology, gpus, {1, 2}) == "1-2 | 1-2 | 1-2 |  | ");
    CHECK(number_ranges(choose_cpus(Mode::exclusive, topology, first_cpus(20), {gpus[2], gpus[3]}, gpus)) == "8-19");
}

TEST_CASE("binding on a DGX-2", "[.][nvidiaDGX2]") {
    const auto topology = load_recorded("nvidiaDGX2.xml");
    const std::vector<GrantedGpu> gpus{{"0", {.bus_id = "0000:34:00.0"}}, {"7"}, {"8"}, {"15"}};
    CHECK(bind_all(Mode::node, topology, gpus) == "0-1 | 0-1 | 24-25 | 24-25");
    CHECK(bind_all(Mode::socket, topology, gpus) == "0-1 | 0-1 | 24-25 | 24-25");
    CHECK(bind_all(Mode::core_complex, topology, gpus) == "0-1 | 0-1 | 24-25 | 24-25");
    CHECK(bind_all(Mode::exclusive, topology, gpus) == "0 | 1 | 24 | 25");
}

TEST_CASE("binding on a Power8, with sparse CPU numbers and PCI domains", "[.][power8gpudistances]") {
    const auto topology = load_recorded("power8gpudistances.xml");
    const std::vector<GrantedGpu> gpus{{"a", {.bus_id = "0002:01:00.0"}},
                                       {"b", {.bus_id = "0003:01:00.0"}},
                                       {"c", {.bus_id = "000a:01:00.0"}},
                                       {"d", {.bus_id = "000b:01:00.0"}}};
    CHECK(bind_all(Mode::exclusive, topology, gpus) == "0-1,8-9 | 16-17,24-25 | 80-81,88-89 | 96-97,104-105");
    CHECK(bind_all(Mode::core_complex, topology, gpus) == "0-1 | 8-9 | 80-81 | 88-89");
}
