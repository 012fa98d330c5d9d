#include "rendezvousd/store/journal.hpp"

#include <utility>

#include "common/failure.hpp"
#include "common/text.hpp"

namespace dlaunch {

void reject_entry(const JournalEntry& entry) {
    throw Failure{exit_code::cannot_run,
                  fmt::format("the entry {} of {} cannot be read", quote(entry.name), quote(entry.user))};
}

void Journal::put(JournalEntry entry) {
    auto read = [bytes = std::exchange(entry.bytes, std::nullopt)] { return bytes; };
    mark(std::move(entry), std::move(read));
}

void Journal::mark(JournalEntry entry, std::function<std::optional<std::string>()> read) {
    marked_[{entry.kind, std::move(entry.user), std::move(entry.name)}] = std::move(read);
    // Not before the present request is done with, so that a change and its cached reply are saved together.
    if (!under_way_ && !next_batch_.pending()) next_batch_.soon([this] { send_batch(); });
}

void Journal::when_saved(Callback callback) {
    if (!marked_.empty()) {
        after_next_.push_back(std::move(callback));
    } else if (under_way_) {
        after_this_.push_back(std::move(callback));
    } else {
        callback();
    }
}

void Journal::send_batch() {
    std::vector<JournalEntry> batch;
    batch.reserve(marked_.size());
    for (const auto& [place, read] : std::exchange(marked_, {})) {
        const auto& [kind, user, name] = place;
        batch.push_back({kind, user, name, read()});
    }
    under_way_ = true;
    after_this_ = std::exchange(after_next_, {});
    commit_(std::move(batch));
}

void Journal::committed() {
    ++commits_;
    trouble_.clear();
    while (!after_this_.empty()) {
        for (const Callback& callback : std::exchange(after_this_, {})) callback();
    }
    under_way_ = false;
    if (!marked_.empty()) send_batch();
}

}  // namespace dlaunch
