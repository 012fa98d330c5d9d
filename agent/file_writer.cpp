#include "agent/file_writer.hpp"

#include <condition_variable>
#include <mutex>

namespace dlaunch {

struct FileWriter::Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::string queued;
    std::size_t in_flight = 0;
    int error = 0;
    bool closed = false;
};

FileWriter::FileWriter(EventLoop& loop, int fd, Callback progressed)
    : loop_{loop}, fd_{fd}, progressed_{std::move(progressed)}, shared_{std::make_shared<Shared>()} {}

FileWriter::~FileWriter() {
    if (!thread_.joinable()) return;
    const bool idle = unwritten() == 0;
    {
        const std::lock_guard lock{shared_->mutex};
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

void FileWriter::write(int source, std::string_view bytes) {
    if (!thread_.joinable()) {
        const Callback ring = doorbell_.emplace(loop_, progressed_).button();
        thread_ = std::thread{[shared = shared_, fd = fd_, ring] { write_until_closed(*shared, fd, ring); }};
    }
    {
        const std::lock_guard lock{shared_->mutex};
        merger_.merge(source, bytes, shared_->queued);
    }
    shared_->changed.notify_one();
}

std::size_t FileWriter::unwritten() const {
    const std::lock_guard lock{shared_->mutex};
    return shared_->queued.size() + shared_->in_flight;
}

int FileWriter::error() const {
    const std::lock_guard lock{shared_->mutex};
    return shared_->error;
}

void FileWriter::write_until_closed(Shared& shared, int fd, const Callback& ring) {
    std::string batch;
    std::unique_lock lock{shared.mutex};
    while (true) {
        shared.changed.wait(lock, [&] { return shared.closed || !shared.queued.empty(); });
        if (shared.closed) return;
        batch.clear();
        batch.swap(shared.queued);
        shared.in_flight = batch.size();

        lock.unlock();
        const int error = write_all(fd, batch);
        lock.lock();

        shared.in_flight = 0;
        shared.error = error;
        ring();
    }
}

}  // namespace dlaunch
