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

/// The names of abilities that were added after release 0.1.0, which lists none. See docs/protocol.md.
using Features = std::vector<std::string>;
/// A daemon with this feature closes its side of a link right after Dismissed.
inline constexpr std::string_view hangs_up_on_dismissal = "hangs-up-on-dismissal";

struct Hello {
    int version = protocol_version;
    Service service = Service::store;
    /// The job's id; for a probe, the attempt's token.
    std::string job;
    /// For a probe: the prober's own addresses, which the store then admits.
    std::vector<std::string> addresses;
    /// What the client can do beyond release 0.1.0.
    Features features;
    /// Those that its job cannot do without.
    Features needs;
};

struct Welcome {
    int version = protocol_version;
    /// The daemon outlives its jobs.
    bool standing = false;
    /// It remembers its jobs through a restart, so it is worth waiting for.
    bool durable = false;
    /// What the server can do beyond release 0.1.0.
    Features features;
};

struct Refusal {
    std::string reason;
};

using Greeting = std::variant<Hello, Welcome, Refusal>;

[[nodiscard]] std::string encode_greeting(const Greeting& message);
[[nodiscard]] std::optional<Greeting> decode_greeting(std::string_view body);

/// The features of this build.
[[nodiscard]] Features own_features();

/// The frames with which this build greets: they list its features.
[[nodiscard]] std::string encode_own_hello(Hello hello);
[[nodiscard]] std::string encode_own_welcome(Welcome welcome);

/// Tells the user which of a job's `needs` the program on `host` does not offer. Empty if it offers them all.
[[nodiscard]] std::string describe_unmet_needs(const Features& needs, const Features& offered, std::string_view host);

/// The answer to `hello` of the server on `host`. A server of release 0.1.0 does not read a Hello's needs, so a
/// Welcome that leaves one unmet is turned into a Refusal here.
[[nodiscard]] std::optional<Greeting> decode_answer(std::string_view body, const Hello& hello, std::string_view host);

}  // namespace dlaunch
