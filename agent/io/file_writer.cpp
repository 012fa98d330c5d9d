#include "agent/io/file_writer.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "common/os/signals.hpp"
#include "common/os/thread.hpp"

namespace dlaunch {

struct FileWriter::Shared {
    std::mutex mutex;
    std::condition_variable changed;
    /// Those with something queued.
    std::deque<FileRef> files;
    std::size_t unwritten = 0;
    bool failed = false;
    bool closed = false;
};

FileWriter::FileWriter(EventLoop& loop, Callback progressed)
    : shared_{std::make_shared<Shared>()},
      on_loop_{loop, std::move(progressed)},
      thread_{start_thread("write output",
                           [shared = shared_, post = on_loop_.poster()] { write_until_closed(*shared, post); })} {}

FileWriter::~FileWriter() {
    const bool idle = unwritten() == 0;
    {
        const std::scoped_lock lock{shared_->mutex};
        shared_->closed = true;
    }
    shared_->changed.notify_one();
    // A write that blocks cannot be recalled; the process's exit ends it.
    if (idle) {
        thread_.join();
    } else {
        thread_.detach();
    }
}

void FileWriter::write(const FileRef& file, std::optional<int> source, std::string_view bytes,
                       std::string_view prefix) {
    {
        const std::scoped_lock lock{shared_->mutex};
        const std::size_t before = file->queued_.size();
        if (source) {
            file->merger_.merge(*source, bytes, file->queued_, prefix);
        } else {
            file->queued_ += bytes;
        }
        shared_->unwritten += file->queued_.size() - before;
        if (before == 0 && !file->queued_.empty()) shared_->files.push_back(file);
    }
    shared_->changed.notify_one();
}

std::size_t FileWriter::unwritten() const {
    const std::scoped_lock lock{shared_->mutex};
    return shared_->unwritten;
}

bool FileWriter::has_failed() const {
    const std::scoped_lock lock{shared_->mutex};
    return shared_->failed;
}

void FileWriter::write_until_closed(Shared& shared, const Callback& post) {
    unblock_signals({SIGTTOU});  // So that `stty tostop` stops a job in the background.
    std::unique_lock lock{shared.mutex};
    while (true) {
        shared.changed.wait(lock, [&] { return shared.closed || !shared.files.empty(); });
        if (shared.closed) return;
        FileRef file = std::move(shared.files.front());
        shared.files.pop_front();
        file->in_flight_.clear();
        file->in_flight_.swap(file->queued_);
        lock.unlock();
        const std::size_t bytes = file->in_flight_.size();
        const int error = write_all(file->fd_, file->in_flight_);
        file->error_ = error;
        file.reset();  // Closing can block too.
        lock.lock();
        shared.unwritten -= bytes;
        shared.failed |= error != 0;
        post();
    }
}

}  // namespace dlaunch
