#include "agent/process_view.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <climits>

#include "agent/children.hpp"
#include "common/address.hpp"
#include "common/descriptor.hpp"
#include "common/folder.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t largest_family = 512;
constexpr std::size_t most_connections = 16;

std::string read_link(const std::string& path) {
    std::array<char, PATH_MAX> target{};
    return ::readlink(path.c_str(), target.data(), target.size() - 1) < 0 ? "" : target.data();
}

std::string executable_of(pid_t pid) { return read_link(cat("/proc/", pid, "/exe")); }

std::string name_of(pid_t pid) {
    const std::string path = executable_of(pid);
    return path.substr(path.rfind('/') + 1);
}

bool is_python(pid_t pid) { return name_of(pid).starts_with("python") || name_of(pid).starts_with("platform-python"); }

bool is_wrapper(pid_t pid) {
    constexpr std::array wrappers{"sh", "bash", "dash", "zsh", "ksh", "tcsh", "timeout", "time", "tee", ""};
    return std::ranges::count(wrappers, name_of(pid)) > 0;
}

/// Generation by generation.
std::vector<pid_t> family_of(pid_t rank) {
    std::multimap<pid_t, pid_t> by_parent;
    const bool listed = ::access(cat("/proc/", rank, "/task/", rank, "/children").c_str(), R_OK) == 0;
    for (const std::string& name : listed ? std::vector<std::string>{} : list_folder("/proc")) {
        if (const auto pid = static_cast<pid_t>(parse_integer(name).value_or(0)); pid > 0)
            by_parent.emplace(parent_of(pid), pid);
    }
    std::vector<pid_t> family{rank};
    for (std::size_t index = 0; index < std::min(family.size(), largest_family); ++index) {
        const pid_t parent = family[index];
        for (const std::string& child :
             words(read_file(cat("/proc/", parent, "/task/", parent, "/children")).value_or("")))
            by_parent.emplace(parent, static_cast<pid_t>(parse_integer(child).value_or(0)));
        for (auto [child, end] = by_parent.equal_range(parent); child != end; ++child) family.push_back(child->second);
    }
    return family;
}

std::uint32_t from_hex(std::string_view digits) {
    std::uint32_t number = 0;
    std::from_chars(digits.begin(), digits.end(), number, 16);
    return number;
}

/// As in "0100007F:1F90": the address in 32-bit words of the host's byte order, and the port.
SocketAddress parse_socket(std::string_view text) {
    const std::size_t digits = std::min<std::size_t>(text.find(':'), 32);
    std::array<std::uint32_t, 4> raw{};
    for (std::size_t word = 0; 8 * word < std::min(digits, text.size()); ++word)
        raw[word] = from_hex(text.substr(8 * word, 8));
    std::array<char, INET6_ADDRSTRLEN> address{};
    ::inet_ntop(digits == 8 ? AF_INET : AF_INET6, raw.data(), address.data(), address.size());
    return {Address::parse(address.data()).value_or(Address{}),
            static_cast<std::uint16_t>(from_hex(text.substr(text.find(':') + 1)))};
}

}  // namespace

ProcessView view_process(pid_t rank) {
    ProcessView view{.family = family_of(rank)};
    auto worker = std::ranges::find_if(view.family, is_python);
    const auto program = std::ranges::find_if_not(view.family, is_wrapper);
    if (worker == view.family.end()) worker = program;
    view.pid = worker == view.family.end() ? view.family.back() : *worker;
    if (is_python(view.pid)) view.python = executable_of(view.pid);

    using enum RankState::Life;
    const char state = state_of(view.pid);
    view.life = state == 'T' ? stopped : running;
    if (state == 'D') view.life = in_kernel;
    const std::string channel = read_file(cat("/proc/", view.pid, "/wchan"), 100).value_or("");
    const std::string_view otherwise = state == 'R' ? "its own code" : "the kernel";
    view.kernel_frame =
        cat(channel.size() > 1 && state != 'R' ? channel : otherwise, " (", name_of(view.pid), ", state ", state, ')');
    return view;
}

Connections connections_to(std::uint16_t port) {
    constexpr std::string_view established = "01";
    Connections connections;
    for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
        for (const std::string& line : split(read_file(table, 64U << 20U).value_or(""), '\n')) {
            const std::vector<std::string> fields = words(line);
            if (fields.size() > 9 && fields[3] == established && parse_socket(fields[2]).port == port)
                connections[cat("socket:[", fields[9], ']')] = parse_socket(fields[1]).text();
        }
    }
    return connections;
}

std::vector<std::string> connections_of(const ProcessView& view, const Connections& connections) {
    std::vector<std::string> own;
    for (const pid_t pid : view.family) {
        for (const std::string& fd : list_folder(cat("/proc/", pid, "/fd"))) {
            const auto found = connections.find(read_link(cat("/proc/", pid, "/fd/", fd)));
            if (found != connections.end() && own.size() < most_connections &&
                std::ranges::count(own, found->second) == 0)
                own.push_back(found->second);
        }
    }
    return own;
}

}  // namespace dlaunch
