#include "agent/node/topology.hpp"

#include <hwloc.h>

#include <array>
#include <cstdio>

#include "common/os/shared_library.hpp"

namespace dlaunch {
namespace {

/// hwloc's inline helpers would need it at link time, so this walks the tree itself.
class TopologyReader {
public:
    TopologyReader(const SharedLibrary& library, hwloc_topology_t topology)
        : at_depth_{library.find<decltype(hwloc_get_obj_by_depth)>("hwloc_get_obj_by_depth")},
          is_set_{library.find<decltype(hwloc_bitmap_isset)>("hwloc_bitmap_isset")},
          topology_{topology},
          cpu_depth_{library.call("hwloc_get_type_depth", topology, HWLOC_OBJ_PU)} {}

    [[nodiscard]] Topology read() const {
        Topology topology;
        for (const hwloc_obj* cpu : level(cpu_depth_)) topology.cpus.push_back(describe(*cpu));
        for (const hwloc_obj* device : level(HWLOC_TYPE_DEPTH_PCI_DEVICE)) {
            const auto& pci = device->attr->pcidev;
            std::array<char, 32> bus_id{};
            static_cast<void>(std::snprintf(bus_id.data(), bus_id.size(), "%04x:%02x:%02x.%x", pci.domain, pci.bus,
                                            pci.dev, pci.func));
            topology.nodes_near[bus_id.data()] = nodes_near(device);
        }
        for (const hwloc_obj* device : level(HWLOC_TYPE_DEPTH_OS_DEVICE)) {
            if (device->name != nullptr) topology.nodes_near[device->name] = nodes_near(device);
            for (unsigned index = 0; index < device->infos_count; ++index) {
                const hwloc_info_s& info = device->infos[index];
                if (std::string_view{info.name} == "NVIDIAUUID") topology.nodes_near[info.value] = nodes_near(device);
            }
        }
        return topology;
    }

private:
    [[nodiscard]] std::vector<const hwloc_obj*> level(int depth) const {
        std::vector<const hwloc_obj*> objects;
        for (const hwloc_obj* object = at_depth_(topology_, depth, 0); object != nullptr; object = object->next_cousin)
            objects.push_back(object);
        return objects;
    }

    [[nodiscard]] Topology::Cpu describe(const hwloc_obj& thread) const {
        Topology::Cpu cpu{.id = static_cast<int>(thread.os_index), .core = static_cast<int>(thread.logical_index)};
        for (const hwloc_obj* above = thread.parent; above != nullptr; above = above->parent) {
            const auto number = static_cast<int>(above->logical_index);
            if (above->type == HWLOC_OBJ_CORE) cpu.core = number;
            if (above->type == HWLOC_OBJ_PACKAGE) cpu.socket = number;
            if (above->type >= HWLOC_OBJ_L1CACHE && above->type <= HWLOC_OBJ_L5CACHE) cpu.last_cache = number;
        }
        cpu.numa_node = node_of(thread.os_index);
        return cpu;
    }

    /// The first, since further nodes with the same CPUs are other kinds of memory.
    [[nodiscard]] int node_of(unsigned cpu) const {
        for (const hwloc_obj* node : level(HWLOC_TYPE_DEPTH_NUMANODE)) {
            if (is_set_(node->cpuset, cpu) != 0) return static_cast<int>(node->logical_index);
        }
        return 0;
    }

    [[nodiscard]] std::vector<int> nodes_near(const hwloc_obj* device) const {
        while (device->cpuset == nullptr) device = device->parent;
        std::vector<int> nodes;
        for (const hwloc_obj* node : level(HWLOC_TYPE_DEPTH_NUMANODE)) {
            if (is_set_(device->nodeset, node->os_index) != 0) nodes.push_back(static_cast<int>(node->logical_index));
        }
        // A device that hangs off the whole of a NUMA machine is one whose place the firmware did not tell.
        return device->parent == nullptr && nodes.size() > 1 ? std::vector<int>{} : nodes;
    }

    decltype(hwloc_get_obj_by_depth)* at_depth_;
    decltype(hwloc_bitmap_isset)* is_set_;
    hwloc_topology_t topology_;
    int cpu_depth_;
};

}  // namespace

std::optional<Topology> load_topology() {
    // hwloc keeps memory that it never frees, and its plug-ins need its symbols.
    const SharedLibrary library{"libhwloc.so.15", RTLD_NODELETE};
    hwloc_topology_t topology = nullptr;
    if (!library || library.call("hwloc_topology_init", &topology) != 0) return std::nullopt;

    // These plug-ins would start CUDA, or look for a display, to find what NVML has already told.
    for (const char* component : {"cuda", "nvml", "opencl", "rsmi", "levelzero", "gl"}) {
        static_cast<void>(library.call("hwloc_topology_set_components", topology,
                                       static_cast<unsigned long>(HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST),
                                       component));
    }
    std::optional<Topology> result;
    if (library.call("hwloc_topology_set_io_types_filter", topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT) == 0 &&
        library.call("hwloc_topology_load", topology) == 0) {
        result = TopologyReader{library, topology}.read();
    }
    library.find<decltype(hwloc_topology_destroy)>("hwloc_topology_destroy")(topology);
    return result;
}

}  // namespace dlaunch
