#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/protocol/fence.hpp"

namespace dlaunch {

/// The fences of one attempt: it collects the agents' entries, and hands out each result piece by piece.
///
/// Nothing of it is saved. On a new link an agent repeats its last two entries, which is all that another can still
/// need.
class FenceBoard {
public:
    enum class Outcome {
        /// The piece was taken, or was of no use.
        pending,
        /// It was the fence's last piece.
        completed,
        /// It ends an entry to a fence that is complete already, so its sender may have missed the result.
        repeated,
        too_large,
        /// Another agent has entered in another protocol.
        other_protocol
    };

    /// `party` is the agent's first rank, which orders the entries. A fence is complete with `parties` of them.
    [[nodiscard]] Outcome enter(int party, std::size_t parties, const FenceEntry& piece);
    [[nodiscard]] std::optional<FenceResult> read(const FenceRead& request) const;

    /// Whether some agent waits in a fence, or is on its way there.
    [[nodiscard]] bool is_awaited() const { return !open_.empty() && open_.rbegin()->second.is_awaited; }
    /// These are about that fence.
    [[nodiscard]] bool has_announced(int party) const { return open_.rbegin()->second.entries.contains(party); }
    [[nodiscard]] bool has_entered(int party) const;
    [[nodiscard]] const std::string& protocol() const { return open_.rbegin()->second.protocol; }

    [[nodiscard]] std::size_t bytes() const;

private:
    struct Entry {
        std::string bytes;
        bool is_whole = false;
    };
    struct OpenFence {
        std::string protocol;
        std::map<int, Entry> entries;
        std::size_t whole_entries = 0;
        std::size_t bytes = 0;
        bool is_awaited = false;
    };

    void complete(int number);

    std::map<int, OpenFence> open_;
    /// The latest fence that is complete. Every agent has read all results before it.
    int completed_ = -1;
    std::string result_;
};

}  // namespace dlaunch
