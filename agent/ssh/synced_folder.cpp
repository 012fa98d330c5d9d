#include "agent/ssh/synced_folder.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "agent/ssh/file_stamp.hpp"
#include "common/failure.hpp"
#include "common/os/folder.hpp"
#include "common/protocol/codec.hpp"

namespace dlaunch {
namespace {

struct SentFiles {
    std::vector<SyncedFolder::SentFile> files;
};
using SyncRecord = std::variant<SentFiles>;

UniqueFd open_real_folder(int relative_to, const char* name) {
    return UniqueFd{::openat(relative_to, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)};
}

bool make_private_folder(const std::filesystem::path& path) {
    return ::mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST;
}

/// Whether the node's file is other than the one that was sent. If that was never seen to arrive, only the size and the
/// date that rsync would have given it can tell.
bool was_rewritten(const SyncedFolder::SentFile& file, const FileStamp& now) {
    const FileStamp sent = file.copy.value_or(file.source.stamp);
    return sent.size != now.size || sent.modified != now.modified;
}

}  // namespace

SyncedFolder::SyncedFolder(std::filesystem::path path) : path_{std::move(path)} {
    // rsync gives the folder the mode of its source, so the one above keeps other users out.
    const std::filesystem::path above = path_.parent_path();
    if (make_folders(above.parent_path()) && make_private_folder(above) && make_private_folder(path_))
        folder_ = open_real_folder(AT_FDCWD, path_.c_str());
    if (folder_) lock_.reset(::open(beside(".lock").c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (!lock_) throw_errno("use {} on {} as the folder for --sync", quote(path_.native()), this_host());
}

bool SyncedFolder::lock(bool wait) {
    // Some cluster file systems have no locks. rsync still replaces each file as a whole there.
    return ::flock(lock_.get(), wait ? LOCK_EX : LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

SyncAnswer SyncedFolder::make_room_for(const std::vector<OfferedFile>& files) {
    std::map<std::string, SentFile> earlier;
    for (const SentFile& file : load()) earlier.emplace(file.source.name, file);

    SyncAnswer answer{.folder = path_};
    sent_.clear();
    for (const OfferedFile& file : files) {
        const auto before = earlier.extract(file.name);
        const auto now = stamp(file.name);
        const bool has_arrived = before && before.mapped().copy;
        const bool source_is_unchanged = has_arrived && before.mapped().source.stamp == file.stamp;
        const bool is_nodes_own = now && (!before || was_rewritten(before.mapped(), *now));
        if (now && (source_is_unchanged || (is_nodes_own && now->modified > file.stamp.modified))) {
            if (is_nodes_own) answer.kept.push_back(file.name);
            if (has_arrived) sent_.push_back(before.mapped());
        } else {
            answer.wanted.push_back(file.name);
            sent_.push_back({file});
        }
    }
    for (const auto& [name, file] : earlier) {
        if (const auto now = stamp(name); now && !was_rewritten(file, *now)) remove(name);
    }
    // Before the files come, so that those of an interrupted transfer are known too.
    if (!answer.wanted.empty() || !earlier.empty()) save();
    return answer;
}

void SyncedFolder::note_arrival() {
    for (SentFile& file : sent_) {
        if (!file.copy) file.copy = stamp(file.source.name);
    }
    save();
}

std::filesystem::path SyncedFolder::beside(std::string_view suffix) const {
    return fmt::format("{}{}", path_.native(), suffix);
}

UniqueFd SyncedFolder::open_parent(const std::filesystem::path& name) const {
    if (name.is_absolute() || std::ranges::count(name, "..") > 0) return {};
    UniqueFd parent = open_real_folder(folder_.get(), ".");
    for (const std::filesystem::path& part : name.parent_path()) {
        if (parent) parent = open_real_folder(parent.get(), part.c_str());
    }
    return parent;
}

std::optional<FileStamp> SyncedFolder::stamp(const std::filesystem::path& name) const {
    const UniqueFd parent = open_parent(name);
    return parent ? stamp_of(name.filename(), parent.get()) : std::nullopt;
}

void SyncedFolder::remove(std::filesystem::path name) const {
    if (::unlinkat(open_parent(name).get(), name.filename().c_str(), 0) != 0 && errno != ENOENT)
        throw_errno("remove {} on {}", quote((path_ / name).native()), this_host());
    do {
        name = name.parent_path();
    } while (!name.empty() && ::unlinkat(open_parent(name).get(), name.filename().c_str(), AT_REMOVEDIR) == 0);
}

/// Without a record that can be read, every file is sent again and none is removed.
std::vector<SyncedFolder::SentFile> SyncedFolder::load() const {
    const std::string bytes = read_file(beside(".sent"), 2 * session_frame_limit).value_or("");
    std::string_view rest = bytes;
    auto record = codec::decode<SyncRecord>(take_frame(rest).value_or(""));
    return record ? std::get<SentFiles>(std::move(*record)).files : std::vector<SentFile>{};
}

void SyncedFolder::save() const {
    std::string draft = beside(".sent.XXXXXX");
    const UniqueFd file{::mkostemp(draft.data(), O_CLOEXEC)};
    if (file && write_all(file.get(), codec::encode(SyncRecord{SentFiles{sent_}})) == 0 &&
        ::rename(draft.c_str(), beside(".sent").c_str()) == 0)
        return;
    const int cause = errno;
    if (file) ::unlink(draft.c_str());
    throw Failure{exit_code::cannot_run,
                  fmt::format("cannot write to {} on {}: {}; make room, or make that a link to a larger disk",
                              quote(path_.parent_path().native()), this_host(), error_text(cause))};
}

}  // namespace dlaunch
