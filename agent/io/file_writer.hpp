#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string_view>
#include <thread>

#include "agent/io/line_merger.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/thread_callback.hpp"

namespace dlaunch {

/// Writes to files from a thread of its own. A standard stream is shared with the shell, so it must stay blocking;
/// and a slow reader or disk must not hold up heartbeats.
class FileWriter {
public:
    class File {
    public:
        explicit File(int standard_stream) : fd_{standard_stream} {}
        explicit File(UniqueFd owned) : fd_{owned.get()}, owned_{std::move(owned)} {}

        /// The errno of the latest write, if it failed. Such bytes are dropped.
        [[nodiscard]] int error() const { return error_; }

    private:
        friend class FileWriter;
        int fd_;
        UniqueFd owned_;
        LineMerger merger_;
        std::string queued_;
        std::string in_flight_;
        std::atomic<int> error_ = 0;
    };
    using FileRef = std::shared_ptr<File>;

    /// `progressed` runs on the loop after bytes have left, or have failed to. Throws a Failure if it gets no thread.
    FileWriter(EventLoop& loop, Callback progressed);
    ~FileWriter();
    FileWriter(const FileWriter&) = delete;
    FileWriter& operator=(const FileWriter&) = delete;

    /// Keeps the lines of different sources apart. Bytes with no source go as they are.
    void write(const FileRef& file, std::optional<int> source, std::string_view bytes, std::string_view prefix = {});
    [[nodiscard]] std::size_t unwritten() const;
    /// Some write, to any file, has failed.
    [[nodiscard]] bool has_failed() const;
    [[nodiscard]] bool congested() const { return unwritten() > congestion_bytes; }
    /// Even dlaunch's own lines must not pile up without bound behind a reader that has stalled for good.
    [[nodiscard]] bool takes_notes() const { return unwritten() < 256 * congestion_bytes; }

    static constexpr std::size_t congestion_bytes = 1U << 20U;

private:
    struct Shared;
    static void write_until_closed(Shared& shared, const Callback& post);

    std::shared_ptr<Shared> shared_;
    ThreadCallback on_loop_;
    std::thread thread_;
};

}  // namespace dlaunch
