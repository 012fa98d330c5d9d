#include "agent/plan/cpu_binding.hpp"

#include <sched.h>

#include <algorithm>
#include <set>

#include "common/os/exec.hpp"

namespace dlaunch {
namespace {

using Mode = BindingPolicy::Cpus;
using Cpus = std::vector<Topology::Cpu>;

std::vector<int> nodes_near(const Topology& topology, const GrantedGpu& gpu) {
    for (const std::string& name : {gpu.device.bus_id, gpu.entry, "nvml" + gpu.entry}) {
        if (const auto found = topology.nodes_near.find(name); found != topology.nodes_near.end()) return found->second;
    }
    return {};
}

std::vector<Cpus> group_by(const Cpus& cpus, int Topology::Cpu::* unit) {
    std::map<int, Cpus> by_unit;
    for (const Topology::Cpu& cpu : cpus) by_unit[cpu.*unit].push_back(cpu);
    std::vector<Cpus> groups;
    groups.reserve(by_unit.size());
    for (auto& [number, group] : by_unit) groups.push_back(std::move(group));
    return groups;
}

/// One GPU's part of the CPUs that it shares with its neighbours. `place` is its position among them.
Cpus divide(Mode mode, const Cpus& cpus, std::size_t place, std::size_t neighbours) {
    if (mode == Mode::core_complex) {
        std::vector<Cpus> caches = group_by(cpus, &Topology::Cpu::last_cache);
        std::ranges::sort(caches, {},
                          [](const Cpus& cache) { return std::pair{-std::ssize(cache), cache.front().last_cache}; });
        return caches[place % caches.size()];
    }
    const std::vector<Cpus> cores = group_by(cpus, &Topology::Cpu::core);
    if (mode != Mode::exclusive || cores.size() < neighbours) return cpus;
    // Earlier GPUs take the remainder.
    const auto first_core = [&](std::size_t gpu) {
        return gpu * (cores.size() / neighbours) + std::min(gpu, cores.size() % neighbours);
    };
    Cpus share;
    for (std::size_t core = first_core(place); core < first_core(place + 1); ++core)
        share.insert(share.end(), cores[core].begin(), cores[core].end());
    return share;
}

Cpus cpus_near(Mode mode, const Topology& topology, const std::vector<int>& nodes, const std::vector<int>& allowed) {
    const auto in_nodes = [&](const Topology::Cpu& cpu) { return std::ranges::count(nodes, cpu.numa_node) > 0; };
    std::set<int> sockets;
    for (const Topology::Cpu& cpu : topology.cpus) {
        if (mode == Mode::socket && in_nodes(cpu)) sockets.insert(cpu.socket);
    }
    Cpus near;
    for (const Topology::Cpu& cpu : topology.cpus) {
        if ((in_nodes(cpu) || sockets.contains(cpu.socket)) && std::ranges::binary_search(allowed, cpu.id))
            near.push_back(cpu);
    }
    return near;
}

}  // namespace

std::vector<int> allowed_cpus(pid_t process) {
    CpuMask mask{};
    std::vector<int> cpus;
    if (::sched_getaffinity(process, sizeof mask, mask.data()) != 0) return cpus;
    for (std::size_t cpu = 0; cpu < 8 * sizeof mask; ++cpu) {
        if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(static_cast<int>(cpu));
    }
    return cpus;
}

std::vector<int> choose_cpus(BindingPolicy::Cpus mode, const Topology& topology, const std::vector<int>& allowed,
                             const std::vector<GrantedGpu>& own_gpus, const std::vector<GrantedGpu>& node_gpus) {
    std::set<int> chosen;
    for (const GrantedGpu& gpu : own_gpus) {
        const std::vector<int> nodes = nodes_near(topology, gpu);
        const Cpus near = cpus_near(mode, topology, nodes, allowed);
        if (near.empty()) return {};

        std::size_t place = 0;
        std::size_t neighbours = 0;
        for (const GrantedGpu& other : node_gpus) {
            if (other.entry == gpu.entry) place = neighbours;
            if (nodes_near(topology, other) == nodes) ++neighbours;
        }
        for (const Topology::Cpu& cpu : divide(mode, near, place, std::max<std::size_t>(neighbours, 1)))
            chosen.insert(cpu.id);
    }
    return {chosen.begin(), chosen.end()};
}

}  // namespace dlaunch
