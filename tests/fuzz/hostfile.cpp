// The bytes of a hostfile, in any encoding.

#include "launcher/hosts/hostfile.hpp"

#include "common/protocol/job_messages.hpp"
#include "launcher/hosts/text_file.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {

void fuzz(std::string_view input) {
    const MemoryFile file{input};
    for (const Host& host : parse_hostfile(read_text(file.path(), "hostfile"), "hostfile")) {
        expect(!host.name.empty() && !host.name.starts_with('-') && !host.user.starts_with('-'),
               "ssh cannot take a host for an option");
        expect(host.slots.value_or(1) >= 1 && host.slots.value_or(1) <= most_ranks_per_member, "slots are in range");
    }
}

}  // namespace dlaunch
