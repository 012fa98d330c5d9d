#include "launcher/plan/message_limits.hpp"

#include <algorithm>

#include "agent/launch_messages.hpp"
#include "common/failure.hpp"
#include "common/protocol/frame.hpp"

namespace dlaunch {

namespace {

/// Each piece of output carries its prefix, in which a template can repeat the role.
void check_prefix(const AgentSpec& spec) {
    constexpr std::string_view name = "role_name";
    const std::string& text = spec.output.prefix_template;
    std::size_t repeats = 0;
    for (std::size_t at = text.find(name); at != std::string::npos; at = text.find(name, at + 1)) ++repeats;
    constexpr std::size_t most_bytes = launch_frame_limit / 2;
    if (repeats * printable(spec.role, SIZE_MAX).size() > most_bytes) {
        reject_input("--log-line-prefix-template and --role make a prefix of over {} MiB; shorten either",
                     most_bytes >> 20U);
    }
}

}  // namespace

void check_fits_message(std::string_view setting, std::string_view value, std::size_t message_bytes,
                        std::size_t limit) {
    if (message_bytes <= limit) return;
    reject_input("{} has {} bytes, but must fit a message of {} bytes, which leaves it {}; shorten it", setting,
                 value.size(), limit, value.size() - std::min(value.size(), message_bytes - limit));
}

void check_message_limits(const Plan& plan) {
    const AgentSpec& spec = plan.spec;
    // A job on one node has its daemon in the same process, and does not greet it.
    if (plan.mode != Plan::Mode::alone || spec.rendezvous.hosting != Rendezvous::Hosting::alone) {
        const std::string hello = encode_own_hello({.job = spec.job_id, .needs = spec.needs});
        check_fits_message("the job's id (--rdzv-id)", spec.job_id, hello.size() - frame_header_bytes,
                           greeting_frame_limit);
    }
    // Each node adds what it finds to its Join, and checks the whole.
    const std::size_t join_bytes = encode_job(Join{.role = spec.role}).size() - frame_header_bytes;
    check_fits_message("--role", spec.role, join_bytes, job_frame_limit);
    if (plan.mode == Plan::Mode::fan_out) check_prefix(spec);
}

}  // namespace dlaunch
