// Three lines: --hosts, --include and --exclude.

#include "common/text.hpp"
#include "launcher/hosts/host_filter.hpp"
#include "launcher/hosts/hostfile.hpp"
#include "tests/fuzz/target.hpp"

namespace dlaunch {

void fuzz(std::string_view input) {
    std::vector<std::string> lines = split(input, '\n');
    lines.resize(3);
    const std::vector<Host> hosts = parse_host_list(lines[0]);
    for (const Host& host : hosts) {
        expect(!host.name.empty() && !host.name.starts_with('-') && !host.user.starts_with('-'),
               "ssh cannot take a host for an option");
    }
    const std::vector<Host> chosen = filter_hosts(hosts, lines[1], lines[2]);
    expect(!chosen.empty() && chosen.size() <= hosts.size(), "a filter leaves some of the hosts");
}

}  // namespace dlaunch
