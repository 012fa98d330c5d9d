#include "agent/node/scratch_folder.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "common/failure.hpp"
#include "common/os/environment.hpp"
#include "common/os/folder.hpp"
#include "common/os/random.hpp"

namespace dlaunch {
namespace {

/// The owner of a folder. Nothing for a link or any other file.
std::optional<uid_t> folder_owner(const std::filesystem::path& path) {
    struct stat status{};
    if (::lstat(path.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return std::nullopt;
    return status.st_uid;
}

}  // namespace

struct ScratchFolder::State {
    /// Where it may be, the best first.
    std::vector<std::filesystem::path> places;
    std::atomic<bool> retired = false;

    /// Held while the disk is used.
    std::mutex mutex;
    std::filesystem::path path;
    /// Not always this user: a network disk may map the ids.
    std::optional<uid_t> owner;
};

ScratchFolder::ScratchFolder() : state_{std::make_shared<State>()} {
    const std::string name = "dlaunch-" + random_hex(6);
    // A scheduler may pass on a TMPDIR that exists only where the job was submitted.
    const std::filesystem::path chosen = lookup(current_environment(), "TMPDIR").value_or("");
    if (chosen.is_absolute()) state_->places.push_back(chosen / name);
    for (const char* parent : {"/tmp", "/dev/shm"}) state_->places.push_back(std::filesystem::path{parent} / name);
}

std::string ScratchFolder::name() const { return state_->places.front().filename(); }

std::optional<Verdict> ScratchFolder::create() const {
    const std::scoped_lock lock{state_->mutex};
    if (state_->retired) return std::nullopt;
    for (const std::filesystem::path& place : state_->places) {
        if (::mkdir(place.c_str(), 0700) != 0) continue;
        state_->path = place;
        state_->owner = folder_owner(place);
        return std::nullopt;
    }
    const int cause = errno;
    return Verdict{exit_code::cannot_run,
                   fmt::format("cannot create a folder in /tmp on {}: {}; set TMPDIR to one that you can write to",
                               this_host(), error_text(cause))};
}

const std::filesystem::path& ScratchFolder::path() const { return state_->path; }

bool ScratchFolder::restore() const {
    const std::scoped_lock lock{state_->mutex};
    if (state_->retired) return false;
    const std::filesystem::path& path = state_->path;
    const bool is_lost = !state_->owner || folder_owner(path) != state_->owner;
    if (is_lost) {
        if (!make_folders(path.parent_path()) || (::mkdir(path.c_str(), 0700) != 0 && errno != EEXIST))
            throw_errno("make the temporary folder {} again on {}, where it was removed", quote(path.native()),
                        this_host());
        if (!state_->owner || folder_owner(path) != state_->owner) {
            throw Failure{exit_code::cannot_run,
                          fmt::format("the temporary folder {} on {} was removed, and something else has its name; set "
                                      "TMPDIR to a folder that nothing cleans during the job",
                                      quote(path.native()), this_host())};
        }
    }
    ::chmod(path.c_str(), 0700);  // A rank may have made it again with `mkdir -p`.
    ::utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
    return is_lost;
}

bool ScratchFolder::retire() const {
    state_->retired = true;
    return std::unique_lock{state_->mutex, std::try_to_lock}.owns_lock();
}

void ScratchFolder::remove() const {
    const std::scoped_lock lock{state_->mutex};
    for (const std::filesystem::path& place : state_->places) {
        if (!folder_owner(place)) continue;
        remove_tree(place);
        return;
    }
}

}  // namespace dlaunch
