#pragma once

#include <filesystem>

#include "agent/ssh/session_messages.hpp"
#include "common/os/descriptor.hpp"

namespace dlaunch {

/// A node's copy of the folder that --sync names. A record beside it lists the files that were sent, which tells them
/// from the job's own. No symbolic link inside the folder is ever followed. Every method blocks, and throws a Failure.
class SyncedFolder {
public:
    /// What the record says of one file.
    struct SentFile {
        OfferedFile source;
        /// The copy, as it was on arrival. Nothing while it is on its way.
        std::optional<FileStamp> copy;
    };

    /// Makes the folder if it is not there.
    explicit SyncedFolder(std::filesystem::path path);

    /// Keeps other launches out for as long as this object lives. Returns false if one is there, unless `wait`.
    bool lock(bool wait);

    /// Removes the files that were sent and are no longer offered, and says which of the offered ones are needed.
    [[nodiscard]] SyncAnswer make_room_for(const std::vector<OfferedFile>& files);
    /// The needed files have arrived.
    void note_arrival();

private:
    [[nodiscard]] std::filesystem::path beside(std::string_view suffix) const;
    /// Empty if the way to the file's folder has a link, or is not there.
    [[nodiscard]] UniqueFd open_parent(const std::filesystem::path& name) const;
    [[nodiscard]] std::optional<FileStamp> stamp(const std::filesystem::path& name) const;
    /// Also removes the folders that this leaves empty.
    void remove(std::filesystem::path name) const;
    [[nodiscard]] std::vector<SentFile> load() const;
    void save() const;

    std::filesystem::path path_;
    UniqueFd folder_;
    UniqueFd lock_;
    std::vector<SentFile> sent_;
};

}  // namespace dlaunch
