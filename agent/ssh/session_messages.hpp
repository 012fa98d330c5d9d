#pragma once

// What travels on the standard input and output of the ssh session that starts an agent, besides the ticket.
// Field order is wire format: add at the end only.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/time.hpp"

namespace dlaunch {

inline constexpr std::size_t session_frame_limit = 64U << 20U;

/// Begins each line that a node addresses to the launcher. Other lines come from the login's start-up files.
inline constexpr std::string_view session_marker = "dlaunch-session: ";
/// The word after the marker which says that a frame follows the line.
inline constexpr std::string_view frame_follows = "frame";

// The channels of a Tunnel.

using ChannelId = std::uint32_t;

struct ChannelOpened {
    ChannelId channel = 0;
    /// The address of the node that opens it, which the launcher cannot see.
    std::string address;
};
struct ChannelData {
    ChannelId channel = 0;
    std::string bytes;
};
/// So many bytes have been passed on, and as many more may be sent.
struct ChannelCredit {
    ChannelId channel = 0;
    std::uint32_t bytes = 0;
};
struct ChannelClosed {
    ChannelId channel = 0;
};

// For --sync. These only settle which files are needed; rsync carries them.

/// What tells one version of a file from another. Times are in nanoseconds.
struct FileStamp {
    std::int64_t size = 0;
    std::int64_t modified = 0;
    std::int64_t changed = 0;
    std::int64_t inode = 0;

    bool operator==(const FileStamp&) const = default;
};

struct OfferedFile {
    /// Relative to the folder.
    std::string name;
    FileStamp stamp;
};

/// From the node: it is ready for the offer.
struct SyncReady {};
struct SyncOffer {
    /// The folder on the launcher's host.
    std::string source;
    /// The name for its copy, which no other project has.
    std::string name;
    std::vector<OfferedFile> files;
};
/// From the node: another launch is writing to the copy, and the answer has to wait.
struct SyncBusy {};
struct SyncAnswer {
    /// Where the copy is. Empty if the node shares the source, and needs none.
    std::string folder;
    /// The files to send.
    std::vector<std::string> wanted;
    /// Files that have changed on the node and not at the source, and therefore stay as they are.
    std::vector<std::string> kept;
};
/// From the launcher: regularly while rsync runs, and once when it is done.
struct SyncProgress {
    bool done = false;
};
inline constexpr Duration sync_progress_interval = 5s;

using SessionMessage = std::variant<ChannelOpened, ChannelData, ChannelCredit, ChannelClosed, SyncReady, SyncOffer,
                                    SyncBusy, SyncAnswer, SyncProgress>;

/// A frame, as the launcher sends it.
[[nodiscard]] std::string encode_session(const SessionMessage& message);
/// A frame behind its line, as a node sends it.
[[nodiscard]] std::string encode_marked_session(const SessionMessage& message);
[[nodiscard]] std::optional<SessionMessage> decode_session(std::string_view body);
/// Whether the body is an optional message that a later release added, which is to be skipped.
[[nodiscard]] bool is_later_session_message(std::string_view body);

/// Reads one frame from standard input and no more, and returns its body. Empty if the input ends first.
[[nodiscard]] std::string read_frame_from_input(std::size_t limit);

}  // namespace dlaunch
