#pragma once

#include <memory>
#include <optional>
#include <thread>

#include "agent/line_merger.hpp"
#include "common/doorbell.hpp"

namespace dlaunch {

/// Writes to a standard stream from a thread of its own, started on first use. That descriptor is shared
/// with the shell, so it must stay blocking; and a slow reader or disk must not hold up heartbeats.
class FileWriter {
public:
    /// `progressed` runs on the loop after bytes have left, or an error has ended all writing.
    FileWriter(EventLoop& loop, int fd, Callback progressed);
    ~FileWriter();
    FileWriter(const FileWriter&) = delete;
    FileWriter& operator=(const FileWriter&) = delete;

    void write(int source, std::string_view bytes);

    [[nodiscard]] std::size_t unwritten() const;
    /// The errno of the latest write, if it failed. Such bytes are dropped.
    [[nodiscard]] int error() const;

private:
    struct Shared;
    static void write_until_closed(Shared& shared, int fd, const Callback& ring);

    EventLoop& loop_;
    int fd_;
    Callback progressed_;
    LineMerger merger_;
    std::shared_ptr<Shared> shared_;
    std::optional<Doorbell> doorbell_;
    std::thread thread_;
};

}  // namespace dlaunch
