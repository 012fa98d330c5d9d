#include "rendezvousd/service/database.hpp"

#include <fcntl.h>
#include <sqlite3.h>
#include <unistd.h>

#include <algorithm>
#include <boost/container_hash/hash.hpp>
#include <tuple>

#include "common/failure.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/folder.hpp"
#include "common/os/thread.hpp"

namespace dlaunch {
namespace {

/// Format 1 had one entry for a whole job, and format 2 one for a whole queue or value. A release refuses a format
/// above its own, so a state gets the newest only once it needs it.
constexpr int least_written_format = 2;
constexpr int newest_format = 3;
/// Marks the file as this program's: "DLCH".
constexpr int application_id = 0x444c4348;
constexpr Duration retry_pause = 500ms;

/// An entry's checksum. SQLite checks its own structure, but not what is stored in it.
std::int64_t checksum(const JournalEntry& entry) {
    return stable_hash(fmt::format("{} {} {}", static_cast<int>(entry.kind), entry.user, entry.name)) ^
           stable_hash(entry.bytes.value_or(""));
}

bool needs_newest_format(const JournalEntry& entry) {
    return entry.kind == JournalEntry::Kind::queue_item || entry.kind == JournalEntry::Kind::appended_block;
}

/// Reports errno, with the cure for what an administrator is most likely to meet.
[[noreturn]] void fail_to_open_state(const std::filesystem::path& path) {
    const int cause = errno;
    std::string advice;
    if (cause == EROFS) advice = "; under systemd, add its folder to ReadWritePaths= with `systemctl edit rendezvousd`";
    if (cause == EACCES)
        advice = fmt::format("; `chown -R {}` its folder, which under systemd must not be in a home", ::geteuid());
    throw Failure{exit_code::cannot_run, fmt::format("cannot open {} on {}: {}{}", quote(path.string()), this_host(),
                                                     error_text(cause), advice)};
}

struct SqlError : std::runtime_error {
    explicit SqlError(sqlite3* connection)
        : std::runtime_error{::sqlite3_errmsg(connection)}, code{::sqlite3_errcode(connection)} {}
    int code;
};

class Statement {
public:
    Statement(sqlite3* connection, const std::string& sql) : connection_{connection} {
        sqlite3_stmt* prepared = nullptr;
        if (::sqlite3_prepare_v2(connection, sql.c_str(), -1, &prepared, nullptr) != SQLITE_OK)
            throw SqlError{connection};
        statement_.reset(prepared);
    }

    /// Returns whether there is a row.
    bool step() {
        const int result = ::sqlite3_step(statement_.get());
        if (result != SQLITE_ROW && result != SQLITE_DONE) throw SqlError{connection_};
        return result == SQLITE_ROW;
    }

    void run_with(const JournalEntry& entry) {
        ::sqlite3_reset(statement_.get());
        ::sqlite3_bind_int(statement_.get(), 1, static_cast<int>(entry.kind));
        bind(2, entry.user);
        bind(3, entry.name);
        if (entry.bytes) {
            bind(4, *entry.bytes);
            ::sqlite3_bind_int64(statement_.get(), 5, checksum(entry));
        }
        step();
    }

    [[nodiscard]] std::int64_t number(int column) const { return ::sqlite3_column_int64(statement_.get(), column); }

    [[nodiscard]] std::string bytes(int column) const { return std::string{view(column)}; }

    /// Valid until the next step.
    [[nodiscard]] std::string_view view(int column) const {
        const auto* data = static_cast<const char*>(::sqlite3_column_blob(statement_.get(), column));
        return {data, static_cast<std::size_t>(::sqlite3_column_bytes(statement_.get(), column))};
    }

    [[nodiscard]] int type(int column) const { return ::sqlite3_column_type(statement_.get(), column); }

private:
    void bind(int position, const std::string& bytes) {
        if (::sqlite3_bind_blob64(statement_.get(), position, bytes.data(), bytes.size(), nullptr) != SQLITE_OK)
            throw SqlError{connection_};
    }

    sqlite3* connection_;
    std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> statement_{nullptr, ::sqlite3_finalize};
};

/// Returns the first column of the first row.
std::string run(sqlite3* connection, const std::string& sql) {
    Statement statement{connection, sql};
    std::string first = statement.step() ? statement.bytes(0) : "";
    while (!first.empty() && statement.step()) {
    }
    return first;
}

/// A digest of rows' keys and row ids that does not depend on their order. It shows whether the index matches the table
/// from one scan of each. PRAGMA integrity_check searches the index for each row, which slows down as the file grows.
struct RowDigest {
    std::size_t rows = 0;
    std::size_t sum = 0;

    /// The row's first columns are rowid, kind, user and name.
    void add(const Statement& row) {
        std::size_t hash = 0;
        for (int column = 0; column < 4; ++column) {
            const int type = row.type(column);
            boost::hash_combine(hash, type);
            boost::hash_combine(hash, type == SQLITE_INTEGER ? static_cast<std::size_t>(row.number(column))
                                                             : std::hash<std::string_view>{}(row.view(column)));
        }
        ++rows;
        sum += hash;
    }
    bool operator==(const RowDigest&) const = default;
};

/// Empty if the index is out of order, or has a key twice.
std::optional<RowDigest> digest_index(sqlite3* connection) {
    RowDigest digest;
    std::tuple<std::int64_t, std::string, std::string> before{INT64_MIN, "", ""};
    for (Statement row{connection, "SELECT rowid, kind, user, name FROM entries ORDER BY kind, user, name"};
         row.step();) {
        digest.add(row);
        const std::tuple key{row.number(1), row.view(2), row.view(3)};
        if (key <= before) return std::nullopt;
        before = key;
    }
    return digest;
}

}  // namespace

Database::Database(EventLoop& loop, const std::filesystem::path& folder,
                   std::function<void(const std::string&)> troubled, Use use)
    : path_{folder / "state.db"},
      connection_{nullptr, ::sqlite3_close},
      troubled_{std::move(troubled)},
      journal_{loop,
               [this](std::vector<JournalEntry> batch) {
                   const std::scoped_lock lock{mutex_};
                   batch_ = std::move(batch);
                   changed_.notify_one();
               }},
      on_loop_{loop, [this] { collect(); }} {
    const bool writes = use == Use::read_and_write;
    // It holds every user's data. SQLite gives its other files the same mode.
    if ((writes && !make_folders(folder)) ||
        !UniqueFd{::open(path_.c_str(), O_RDWR | O_CLOEXEC | (writes ? O_CREAT : 0), 0600)})
        fail_to_open_state(path_);
    const std::filesystem::path count_path = folder / "state.count";
    const std::int64_t commits_before = parse_integer(trim(read_file(count_path).value_or(""))).value_or(0);
    // SQLite would take that for a new database, and throw the log away.
    if (read_file(path_, 1) == "" &&
        (commits_before > 0 || !read_file(folder / "state.db-wal", 1).value_or("").empty()))
        refuse("it is damaged (the file is empty)");
    sqlite3* opened = nullptr;
    const int result = ::sqlite3_open_v2(path_.c_str(), &opened, SQLITE_OPEN_READWRITE, nullptr);
    connection_.reset(opened);
    try {
        if (result != SQLITE_OK) throw SqlError{opened};
        if (!writes) ::sqlite3_db_config(opened, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);  // NOLINT(*-vararg)
        const bool is_new = check_file(commits_before);
        if (!writes && is_new) refuse("nothing was ever stored in it");
        if (!writes) return;
        prepare_file(is_new);
    } catch (const SqlError& error) {
        if (error.code == SQLITE_CORRUPT || error.code == SQLITE_NOTADB)
            refuse(fmt::format("it is damaged ({})", error.what()));
        throw Failure{exit_code::cannot_run,
                      fmt::format("cannot use {} on {}: {}", quote(path_.string()), this_host(),
                                  error.code == SQLITE_BUSY
                                      ? fmt::format("another rendezvousd has it; {}",
                                                    writes ? "give each its own --state-dir" : "stop that first")
                                      : fmt::format("{}; check the disk", error.what()))};
    }
    count_file_.reset(::open(count_path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
    if (!count_file_) fail_to_open_state(count_path);
    thread_ = start_thread("save the state", [this, post = on_loop_.poster()] { write_batches(post); });
}

Database::~Database() {
    {
        const std::scoped_lock lock{mutex_};
        closing_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable()) thread_.join();
}

void Database::refuse(const std::string& why) const {
    if (connection_)
        ::sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);  // NOLINT(*-vararg)
    throw Failure{
        exit_code::cannot_run,
        fmt::format("cannot use {} on {}: {}. It has not been changed. To start without it, move its folder aside",
                    quote(path_.string()), this_host(), why)};
}

bool Database::check_file(std::int64_t commits_before) {
    sqlite3* const connection = connection_.get();
    // A daemon that has just been killed may need a moment to let go.
    ::sqlite3_busy_timeout(connection, 2000);
    // Holds the lock for good, so that two daemons never share a state.
    run(connection, "PRAGMA locking_mode = EXCLUSIVE");
    const auto version = parse_integer(run(connection, "PRAGMA user_version")).value_or(0);
    const bool is_new = version == 0 && run(connection, "SELECT count(*) FROM sqlite_master") == "0";
    if (!is_new && run(connection, "PRAGMA application_id") != std::to_string(application_id))
        refuse("it is another program's database");
    if (version > newest_format)
        refuse(fmt::format("a later rendezvousd wrote it, in format {}, and this one knows only {}; upgrade again",
                           version, newest_format));
    // What integrity_check would add to this, `load` does.
    if (const std::string finding = run(connection, "PRAGMA quick_check(1)"); finding != "ok")
        refuse(fmt::format("it is damaged ({})", printable(finding)));

    if (!is_new) commits_ = parse_integer(run(connection, "SELECT count FROM commits")).value_or(0);
    if (commits_ < commits_before) {
        refuse(
            fmt::format("it is damaged (its last {} commits are gone from state.db-wal; to go on with the rest, remove "
                        "state.count)",
                        commits_before - commits_));
    }
    format_ = is_new ? least_written_format : version;
    return is_new;
}

void Database::prepare_file(bool is_new) {
    sqlite3* const connection = connection_.get();
    run(connection, "PRAGMA journal_mode = WAL");
    run(connection, "PRAGMA synchronous = FULL");
    run(connection, "PRAGMA journal_size_limit = 16777216");
    run(connection, "BEGIN EXCLUSIVE");
    if (is_new) {
        run(connection,
            "CREATE TABLE entries (kind INTEGER NOT NULL, user BLOB NOT NULL, name BLOB NOT NULL, bytes BLOB NOT NULL, "
            "checksum INTEGER NOT NULL, PRIMARY KEY (kind, user, name))");
        run(connection, "CREATE TABLE commits AS SELECT 0 AS count");
        run(connection, fmt::format("PRAGMA application_id = {}", application_id));
        run(connection, fmt::format("PRAGMA user_version = {}", least_written_format));
    }
    run(connection, "COMMIT");
}

std::vector<JournalEntry> Database::load() {
    std::vector<JournalEntry> entries;
    try {
        const std::optional<RowDigest> index = digest_index(connection_.get());
        entries.reserve(index ? index->rows : 0);
        RowDigest table;
        for (Statement all{connection_.get(), "SELECT rowid, kind, user, name, bytes, checksum FROM entries"};
             all.step();) {
            table.add(all);
            entries.push_back(
                {static_cast<JournalEntry::Kind>(all.number(1)), all.bytes(2), all.bytes(3), all.bytes(4)});
            if (checksum(entries.back()) != all.number(5))
                refuse(fmt::format("it is damaged (the entry {} has changed)", quote(entries.back().name)));
        }
        if (index != table) refuse("it is damaged (its index does not match its entries)");
    } catch (const SqlError& error) {
        refuse(fmt::format("it is damaged ({})", error.what()));
    }
    return entries;
}

std::string Database::write(const std::vector<JournalEntry>& batch) {
    sqlite3* const connection = connection_.get();
    try {
        run(connection, "BEGIN");
        Statement put{connection, "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)"};
        Statement erase{connection, "DELETE FROM entries WHERE kind = ? AND user = ? AND name = ?"};
        for (const JournalEntry& entry : batch) (entry.bytes ? put : erase).run_with(entry);
        run(connection, fmt::format("UPDATE commits SET count = {}", commits_ + 1));
        const std::int64_t format = std::max<std::int64_t>(
            format_, std::ranges::any_of(batch, needs_newest_format) ? newest_format : least_written_format);
        if (format != format_) run(connection, fmt::format("PRAGMA user_version = {}", format));
        run(connection, "COMMIT");
        format_ = format;
        // This may lag, after a power cut or on a full disk, and then only checks less.
        const std::string count = fmt::format("{}\n", ++commits_);
        [[maybe_unused]] const ssize_t written = ::pwrite(count_file_.get(), count.data(), count.size(), 0);
        return {};
    } catch (const SqlError& error) {
        ::sqlite3_exec(connection, "ROLLBACK", nullptr, nullptr, nullptr);
        // The log's own space can then be used again.
        ::sqlite3_wal_checkpoint(connection, nullptr);
        return fmt::format("rendezvousd on {} cannot write {}: {}; it goes on once its administrator has made room",
                           this_host(), quote(path_.string()), error.what());
    }
}

void Database::write_batches(const Callback& post) {
    std::unique_lock lock{mutex_};
    while (true) {
        changed_.wait(lock, [this] { return closing_ || batch_; });
        if (!batch_) return;
        const std::vector<JournalEntry> batch = std::move(*batch_);
        batch_.reset();
        for (bool written = false; !written;) {
            lock.unlock();
            std::string error = write(batch);
            lock.lock();
            written = error.empty();
            result_ = std::move(error);
            post();
            if (!written && changed_.wait_for(lock, retry_pause, [this] { return closing_; })) return;
        }
    }
}

void Database::collect() {
    std::unique_lock lock{mutex_};
    const std::optional<std::string> result = std::exchange(result_, std::nullopt);
    lock.unlock();
    if (!result) return;
    if (*result != journal_.trouble()) troubled_(*result);
    if (result->empty()) {
        journal_.committed();
    } else {
        journal_.failed(*result);
    }
}

}  // namespace dlaunch
