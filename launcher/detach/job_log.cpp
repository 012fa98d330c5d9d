#include "launcher/detach/job_log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "common/failure.hpp"
#include "common/os/random.hpp"
#include "common/protocol/codec.hpp"
#include "common/protocol/read_frame.hpp"

namespace dlaunch {
namespace {

/// Room for one frame near the start of the file. It holds zeros until that is written.
struct Slot {
    off_t offset = 0;
    std::size_t bytes = 0;
};
constexpr Slot outcome_slot{0, 3072};
constexpr Slot loss_slot{3072, 1024};
constexpr off_t header_offset = 4096;
constexpr std::size_t longest_slot_text = 1000;
constexpr std::size_t log_chunk_bytes = 1U << 20U;

/// A POSIX lock, since it is not inherited by the keeper, and since NFS shows it to other hosts.
struct flock whole_file_lock() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

std::function<void()> filling(int file, Slot slot, const LogEntry& entry) {
    // Nobody is left to hear of a failure. A reader finds the slot empty.
    return [file, slot, frame = encode_log_entry(entry)] {
        [[maybe_unused]] const ssize_t written = ::pwrite(file, frame.data(), frame.size(), slot.offset);
    };
}

/// Nothing unless the bytes begin with a whole frame of that type.
template <class Entry>
std::optional<Entry> decode_first(std::string_view bytes) {
    auto entry = decode_log_entry(take_frame(bytes).value_or(""));
    auto* wanted = entry ? std::get_if<Entry>(&*entry) : nullptr;
    return wanted != nullptr ? std::optional{std::move(*wanted)} : std::nullopt;
}

template <class Entry>
std::optional<Entry> read_slot(int file, Slot slot) {
    std::string bytes(slot.bytes, '\0');
    return ::pread(file, bytes.data(), bytes.size(), slot.offset) > 0 ? decode_first<Entry>(bytes) : std::nullopt;
}

}  // namespace

std::string encode_log_entry(const LogEntry& entry) { return codec::encode(entry); }
std::optional<LogEntry> decode_log_entry(std::string_view body) { return codec::decode<LogEntry>(body); }

JobLogWriter::JobLogWriter(const std::filesystem::path& path, LogHeader header)
    : file_{::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)},
      separator_{'\xff' + random_hex(5)} {  // Its first byte is in it only once, so no end of it is also its start.
    const auto fail = [&](std::string_view operation) {
        const int cause = errno;
        throw Failure{exit_code::cannot_run,
                      fmt::format("cannot {} the job's log in {} on {}: {}; set XDG_STATE_HOME to another folder",
                                  operation, quote(path.parent_path().native()), this_host(), error_text(cause))};
    };
    if (!file_) fail("create");
    struct flock lock = whole_file_lock();
    if (::fcntl(file_.get(), F_SETLK, &lock) != 0) fail("lock");
    header.separator = separator_;
    if (write_all(file_.get(), std::string(header_offset, '\0') + encode_log_entry(header)) != 0) fail("write");
}

std::string JobLogWriter::as_record(const LogEntry& entry) const {
    return fmt::format("{0}{1}{0}", separator_, encode_log_entry(entry));
}

std::function<void()> JobLogWriter::storing(JobOutcome outcome) const {
    outcome.reason = truncated(outcome.reason, longest_slot_text);
    outcome.progress.logs = truncated(outcome.progress.logs, longest_slot_text);
    outcome.progress.phases.clear();
    return filling(file_.get(), outcome_slot, outcome);
}

std::function<void()> JobLogWriter::storing(const OutputLoss& loss) const {
    return filling(file_.get(), loss_slot, OutputLoss{truncated(loss.cause, longest_slot_text)});
}

std::function<void()> JobLogWriter::appending(const JobHistory& history) const {
    return [file = file_.get(), record = as_record(history)] { write_all(file, record); };
}

std::optional<JobLogReader> JobLogReader::open(const std::filesystem::path& path) {
    UniqueFd file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (!file || ::lseek(file.get(), header_offset, SEEK_SET) < 0) return std::nullopt;
    auto header = decode_first<LogHeader>(read_frame(file.get(), log_chunk_bytes));
    if (!header || header->separator.empty()) return std::nullopt;
    return JobLogReader{std::move(file), std::move(*header)};
}

bool JobLogReader::is_being_written() const {
    struct flock lock = whole_file_lock();
    // Where the disk cannot tell, no log that may be in use must be taken for an old one.
    return ::fcntl(file_.get(), F_GETLK, &lock) == 0 ? lock.l_type != F_UNLCK : !outcome();
}

std::optional<JobOutcome> JobLogReader::outcome() const { return read_slot<JobOutcome>(file_.get(), outcome_slot); }

std::optional<OutputLoss> JobLogReader::loss() const { return read_slot<OutputLoss>(file_.get(), loss_slot); }

std::optional<LogEntry> JobLogReader::next() {
    while (true) {
        const std::size_t end = buffer_.find(header_.separator, used_);
        if (end == std::string::npos) {
            const auto more = read_all(file_.get(), log_chunk_bytes);
            if (!more) throw_errno("read the job's log on {}", this_host());
            if (more->empty()) return std::nullopt;
            buffer_.erase(0, std::exchange(used_, 0));
            buffer_ += *more;
            continue;
        }
        std::string_view record = std::string_view{buffer_}.substr(used_, end - used_);
        used_ = end + header_.separator.size();
        const auto body = take_frame(record);
        if (!body || !record.empty()) continue;
        if (auto entry = decode_log_entry(*body)) return entry;
    }
}

std::optional<JobHistory> JobLogReader::read_history() {
    constexpr off_t tail_bytes = 2 * job_frame_limit;
    ::lseek(file_.get(), std::max(::lseek(file_.get(), 0, SEEK_END) - tail_bytes, header_offset), SEEK_SET);
    buffer_.clear();
    used_ = 0;
    while (auto entry = next()) {
        if (auto* history = std::get_if<JobHistory>(&*entry)) return std::move(*history);
    }
    return std::nullopt;
}

}  // namespace dlaunch
