#pragma once

#include <condition_variable>
#include <filesystem>
#include <memory>
#include <mutex>
#include <thread>

#include "common/os/descriptor.hpp"
#include "common/os/thread_callback.hpp"
#include "rendezvousd/store/journal.hpp"

struct sqlite3;

namespace dlaunch {

/// The SQLite file behind a Journal. A thread of its own writes it, and tries again for as long as the disk is full.
class Database {
public:
    enum class Use { read_and_write, only_read };

    /// Opens or makes FOLDER/state.db. Throws a Failure, and changes nothing, if that is damaged, in use, or from a
    /// later release. `troubled` hears why writing fails, and the empty string when it works again. With
    /// `only_read` the file must exist, and the journal must not be used.
    Database(EventLoop& loop, const std::filesystem::path& folder, std::function<void(const std::string&)> troubled,
             Use use = Use::read_and_write);
    ~Database();
    Database(const Database&) = delete;
    Database& operator=(const Database&) = delete;

    /// Reads every entry. Call it once, before anything is put into the journal. Throws a Failure.
    [[nodiscard]] std::vector<JournalEntry> load();
    [[nodiscard]] Journal& journal() { return journal_; }

    /// Throws the Failure for a file that cannot be used.
    [[noreturn]] void refuse(const std::string& why) const;

private:
    /// Returns whether the file is new.
    [[nodiscard]] bool check_file(std::int64_t commits_before);
    void prepare_file(bool is_new);
    void write_batches(const Callback& post);
    /// Returns why it failed, or nothing.
    [[nodiscard]] std::string write(const std::vector<JournalEntry>& batch);
    void collect();

    std::filesystem::path path_;
    std::unique_ptr<sqlite3, int (*)(sqlite3*)> connection_;
    std::function<void(const std::string&)> troubled_;
    Journal journal_;
    ThreadCallback on_loop_;
    /// The format that the file is in. An older one is raised by the first batch, which also converts the entries.
    std::int64_t format_ = 0;
    /// How many batches the file has had. SQLite takes a damaged log for one that a crash cut short, and this count,
    /// kept beside it too, tells them apart.
    std::int64_t commits_ = 0;
    UniqueFd count_file_;

    std::mutex mutex_;
    std::condition_variable changed_;
    std::optional<std::vector<JournalEntry>> batch_;
    /// Why the latest try to write failed; empty text if it succeeded.
    std::optional<std::string> result_;
    bool closing_ = false;
    std::thread thread_;
};

}  // namespace dlaunch
