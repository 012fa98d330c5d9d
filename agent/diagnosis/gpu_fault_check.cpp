#include "agent/diagnosis/gpu_fault_check.hpp"

#include <utility>

#include "common/failure.hpp"

namespace dlaunch {
namespace {

std::string look_for_fatal_fault(const GpuNames& gpus, TimePoint since) {
    std::vector<std::string> bus_ids;
    for (const auto& [bus_id, name] : gpus) bus_ids.push_back(bus_id);
    try {
        GpuCheck check{bus_ids};
        const std::vector<std::string> xid_records = read_xid_records();
        return find_fatal_gpu_fault(check.await(), xid_records, gpus, since);
    } catch (const Failure&) {
        return {};  // At the limit on processes. The node's failures are still counted.
    }
}

}  // namespace

GpuNames gpus_of_ranks(const Survey& survey) {
    GpuNames names;
    for (const RankBinding& binding : survey.bindings) {
        // A rank that is bound to none may use any.
        for (const GrantedGpu& gpu : binding.gpus.empty() ? survey.gpus.gpus : binding.gpus) {
            if (!gpu.device.bus_id.empty()) names.emplace(gpu.device.bus_id, gpu.entry);
        }
    }
    return names;
}

void GpuFaultCheck::start() {
    if (std::exchange(started_, true)) return;
    const GpuNames gpus = gpus_of_ranks(survey_);
    if (gpus.empty()) return;
    call_.start([gpus, since = attempt_began_] { return look_for_fatal_fault(gpus, since); },
                [this](std::string fault) {
                    fault_ = std::move(fault);
                    if (done_) std::exchange(done_, {})();
                });
}

}  // namespace dlaunch
