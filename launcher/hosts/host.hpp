#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace dlaunch {

/// One node of a host list or an allocation.
struct Host {
    std::string name;
    /// The user and the port for ssh.
    std::string user;
    std::optional<int> port;
    /// The ranks that a hostfile asks for. A scheduler's slots count CPUs, and are never kept here.
    std::optional<int> slots;
    /// From --include or --exclude: the positions, among the node's GPUs, of those to use.
    std::vector<int> gpus;
    /// Its first line in the PBS nodefile, or its component of a heterogeneous Slurm job.
    int scheduler_index = 0;
};

[[nodiscard]] std::vector<std::string> names_of(const std::vector<Host>& hosts);
[[nodiscard]] std::vector<std::string> names_of(const std::vector<Host>& hosts, const std::set<int>& nodes);

/// Whether two names are equal but for letter case, or for a domain that only one of them has.
[[nodiscard]] bool is_same_host(const std::string& left, const std::string& right);

/// Finds a host's position in a list of any length. Letter case does not count, and of equals the first wins.
class HostIndex {
public:
    explicit HostIndex(const std::vector<Host>& hosts);

    [[nodiscard]] std::optional<std::size_t> find(std::string_view name) const;
    /// Finds that very name, or else one that `is_same_host`.
    [[nodiscard]] std::optional<std::size_t> find_same(std::string_view name) const;

private:
    std::map<std::string, std::size_t> by_name_;
    std::map<std::string, std::size_t> by_name_without_domain_;
};

}  // namespace dlaunch
