#pragma once

// The first exchange on every native connection. Field order is wire format: add at the end only.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace dlaunch {

inline constexpr int protocol_version = 1;
inline constexpr std::uint16_t default_daemon_port = 29400;
inline constexpr std::size_t greeting_frame_limit = 64U << 10U;

/// A client sends this first where there is no TLS. Its first byte is neither a PyTorch opcode nor TLS's.
inline constexpr std::string_view plain_preamble = "DLCH";

inline constexpr std::string_view key_refused_advice =
    "the key was refused: the other end has another, has none, or has revoked it; see --secret-file";

enum class Service : int { store = 0, membership = 1, launcher = 2, probe = 3, control = 4 };

struct Hello {
    int version = protocol_version;
    Service service = Service::store;
    /// The job's id; for a probe, the attempt's token.
    std::string job;
    /// For a probe: the prober's own addresses, which the store then admits.
    std::vector<std::string> addresses;
};

struct Welcome {
    int version = protocol_version;
    /// The daemon outlives its jobs.
    bool standing = false;
    /// It remembers its jobs through a restart, so it is worth waiting for.
    bool durable = false;
};

struct Refusal {
    std::string reason;
};

using Greeting = std::variant<Hello, Welcome, Refusal>;

[[nodiscard]] std::string encode_greeting(const Greeting& message);
[[nodiscard]] std::optional<Greeting> decode_greeting(std::string_view body);

}  // namespace dlaunch
