#include "rendezvousd/fence/fence_words.hpp"

#include "common/failure.hpp"
#include "common/protocol/verdicts.hpp"

namespace dlaunch {
namespace {

constexpr std::string_view same_framework_advice = "give every node the same --framework";

}  // namespace

Verdict fence_too_large_verdict() {
    return {exit_code::cannot_run,
            fmt::format("the ranks' addresses take more than the daemon has room for ({} MiB, or what is left of a "
                        "rendezvousd's job_bytes); start one dlaunch per rank with the program's own mpirun",
                        most_fence_bytes >> 20U)};
}

Verdict other_protocol_verdict(std::string_view host, std::string_view its_protocol, std::string_view protocol) {
    const bool is_framework = its_protocol.starts_with(framework_protocol) || protocol.starts_with(framework_protocol);
    return {exit_code::cannot_run, fmt::format("{} starts its ranks through {}, and another node through {}; {}", host,
                                               printable(its_protocol, 32), printable(protocol),
                                               is_framework ? same_framework_advice : "give every node the same MPI")};
}

Verdict left_before_fence_verdict(std::string_view ranks, const Culprit& first, std::string_view protocol) {
    if (!protocol.starts_with(framework_protocol))
        return {1, fmt::format("{} {}", ranks, left_before_mpi_init), {first}};
    return {exit_code::cannot_run,
            fmt::format("{} ran without {}; {}", ranks, printable(protocol), same_framework_advice)};
}

std::string late_for_fence_note(std::string_view ranks, Duration waited, std::string_view protocol) {
    if (!protocol.starts_with(framework_protocol)) return late_for_mpi_init(ranks, waited);
    return fmt::format("{} has waited {} for the ports of {}; {}", printable(protocol), describe(waited), ranks,
                       same_framework_advice);
}

}  // namespace dlaunch
