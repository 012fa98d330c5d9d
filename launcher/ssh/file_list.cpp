#include "launcher/ssh/file_list.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include "agent/ssh/file_stamp.hpp"
#include "common/failure.hpp"
#include "common/net/key.hpp"
#include "common/os/child_process.hpp"

namespace dlaunch {
namespace {

constexpr std::size_t most_synced_files = 200'000;
constexpr std::size_t most_name_bytes = session_frame_limit / 2;

// These print the names in the folder $1. The second is for one that is in no repository, or that its repository
// ignores: an empty repository lends it git's reading of .gitignore.
constexpr const char* list_in_repository = R"(exec git -C "$1" ls-files -z --cached --others --exclude-standard)";
constexpr const char* list_outside_repository = R"(
    empty=$(mktemp -d) || exit
    trap 'rm -rf "$empty"' EXIT
    trap 'exit 125' TERM
    git init --quiet --bare --template= "$empty" &&
        git -C "$1" --git-dir="$empty" --work-tree=. ls-files -z --others --exclude-standard)";

using StampsByName = std::map<std::string, FileStamp>;

[[noreturn]] void refuse_large_folder(const std::filesystem::path& folder) {
    reject_input("--sync takes at most {} files, with {} MiB of names, and {} has more; list data in .gitignore",
                 most_synced_files, most_name_bytes >> 20U, quote(folder.native()));
}

std::vector<std::string> names_in(const std::filesystem::path& folder, const Environment& environment) {
    const auto run = [&](const char* script) {
        return run_to_end({"/bin/sh", "-c", script, "sh", folder}, environment);
    };
    CommandResult git = run(list_in_repository);
    // After any other failure, the repository's rules would be lost, and what they ignore would be sent.
    const bool has_no_repository = git.errors.find("a git repository (or any") != std::string::npos;
    if (git.exit_code == 0 ? git.output.empty() : has_no_repository) git = run(list_outside_repository);
    if (git.exit_code != 0) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("git cannot list the files of {} on {}: {}", quote(folder.native()), this_host(),
                                  printable(trim(git.errors), 400))};
    }
    std::vector<std::string> names = split(git.output, '\0');
    names.pop_back();
    return names;
}

void add_files(const std::filesystem::path& root, const std::filesystem::path& part, const Environment& environment,
               StampsByName& files) {
    for (const std::string& listed : names_in(root / part, environment)) {
        const std::filesystem::path name = part / listed;
        std::error_code unreadable;
        if (const auto stamp = stamp_of(root / name)) {
            files.emplace(name, *stamp);
        } else if (listed != "./" && std::filesystem::exists(root / name / ".git", unreadable)) {
            add_files(root, name, environment, files);
        }
        if (files.size() > most_synced_files) refuse_large_folder(root);
    }
}

/// git goes on listing the files of a folder that a link has replaced.
bool is_behind_link(const std::filesystem::path& name, const StampsByName& files) {
    for (std::filesystem::path parent = name.parent_path(); !parent.empty(); parent = parent.parent_path()) {
        if (files.contains(parent)) return true;
    }
    return false;
}

/// The folder's own name, for people to find it by, and a digest of where it is.
std::string name_for_copy(const std::filesystem::path& folder) {
    std::string name = folder.filename().native().substr(0, 40);
    const auto is_awkward = [](unsigned char letter) { return letter >= 0x80 || std::isalnum(letter) == 0; };
    std::ranges::replace_if(name, is_awkward, '_');
    return fmt::format("{}-{}", name, sha256_hex(fmt::format("{}:{}", this_host(), folder.native())).substr(0, 12));
}

}  // namespace

SyncOffer offer_folder(const std::filesystem::path& folder, Environment environment) {
    // As in a hook of git's, these would stand for another repository.
    for (const char* name : {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"}) environment.erase(name);
    environment["LC_ALL"] = "C";  // git's errors are read.
    StampsByName files;
    add_files(folder, {}, environment, files);
    if (files.empty()) reject_input("--sync finds no file in {} that git does not ignore", quote(folder.native()));

    std::error_code unreadable;
    const std::filesystem::path actual = std::filesystem::canonical(folder, unreadable);
    SyncOffer offer{folder, name_for_copy(unreadable ? folder : actual)};
    std::size_t name_bytes = 0;
    for (const auto& [name, stamp] : files) {
        if (!is_behind_link(name, files)) offer.files.push_back({name, stamp});
        name_bytes += name.size();
    }
    if (name_bytes > most_name_bytes) refuse_large_folder(folder);
    return offer;
}

}  // namespace dlaunch
