#include "agent/ssh/sync_receiver.hpp"

#include <unistd.h>

#include "agent/ssh/file_stamp.hpp"
#include "agent/ssh/synced_folder.hpp"
#include "common/failure.hpp"
#include "common/os/exec.hpp"
#include "common/os/readiness.hpp"

namespace dlaunch {
namespace {

/// A launcher that has vanished must not keep the folder locked until sshd notices, which can take hours.
constexpr Duration launcher_silence = 12 * sync_progress_interval;

void tell_launcher(const SessionMessage& message) {
    if (write_all(STDOUT_FILENO, encode_marked_session(message)) != 0)
        throw_errno("answer the launcher from {}", this_host());
}

template <class Message>
Message hear_from_launcher(TimePoint deadline = never) {
    while (becomes_ready(STDIN_FILENO, POLLIN, deadline)) {
        const std::string body = read_frame_from_input(session_frame_limit);
        if (is_later_session_message(body)) continue;
        auto message = decode_session(body);
        if (!message || !std::holds_alternative<Message>(*message)) break;
        return std::get<Message>(std::move(*message));
    }
    throw Failure{exit_code::cannot_run, fmt::format("{} lost the launcher while it received the code", this_host())};
}

/// Whether this host sees the launcher's very files, and not just others at the same path. Some may have changed since
/// the offer, as a log does. One that is older or missing here gives away a clone of the launcher's disk.
bool shares_source(const SyncOffer& offer) {
    bool any_matches = false;
    for (const OfferedFile& file : offer.files) {
        const std::string path = std::filesystem::path{offer.source} / file.name;
        std::optional<FileStamp> here = stamp_of(path);
        if (here != file.stamp) {
            // NFS caches a file's times until the file is opened.
            const UniqueFd opened{::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
            here = stamp_of(path);
        }
        if (!here || here->changed < file.stamp.changed) return false;
        any_matches = any_matches || here == file.stamp;
    }
    return any_matches;
}

}  // namespace

void receive_code() {
    tell_launcher(SyncReady{});
    const auto offer = hear_from_launcher<SyncOffer>();
    if (shares_source(offer)) {
        tell_launcher(SyncAnswer{});
        return;
    }

    const Environment environment = current_environment();
    const auto home = lookup(environment, "HOME");
    if (!home)
        throw Failure{exit_code::cannot_run, fmt::format("--sync needs HOME, which {} does not set", this_host())};
    SyncedFolder folder{std::filesystem::path{*home} / ".dlaunch/sync" / offer.name};
    if (!folder.lock(false)) {
        tell_launcher(SyncBusy{});
        folder.lock(true);
    }
    const SyncAnswer answer = folder.make_room_for(offer.files);
    if (!answer.wanted.empty() && !find_in_path("rsync", environment)) {
        throw Failure{exit_code::cannot_run,
                      fmt::format("--sync needs rsync, which is not in PATH on {}; install it there, as with `apt-get "
                                  "install rsync` or `conda install -c conda-forge rsync`",
                                  this_host())};
    }
    tell_launcher(answer);
    if (answer.wanted.empty()) return;
    while (!hear_from_launcher<SyncProgress>(Clock::now() + launcher_silence).done) {
    }
    folder.note_arrival();
}

}  // namespace dlaunch
