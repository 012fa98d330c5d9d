#include "rendezvousd/diagnosis/wait_graph.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "common/text.hpp"
#include "rendezvousd/diagnosis/stack_groups.hpp"

namespace dlaunch {
namespace {

using Kind = WatchFinding::Kind;
/// A group and a backend. Each has a count of its own.
using Sequence = std::pair<std::string_view, std::string_view>;

constexpr std::int64_t most_meetings_per_rank = 32;
/// Each hook notes the start of a wait at its own next sample, so waits that began together can differ by this much.
constexpr Duration sampling_spread = 2s;

Sequence sequence_of(const Collective& collective) { return {collective.group, collective.backend}; }

/// Text that is equal for the members' parts of one collective, if they fit together.
std::string signature_of(const Collective& collective) {
    // In the others, such as all_to_all, gather and scatter, sizes may rightly differ.
    constexpr auto of_one_size = std::to_array<std::string_view>(
        {"all_reduce", "broadcast", "reduce", "_all_gather_base", "_allgather_base", "_reduce_scatter_base"});
    const bool size_matters = std::ranges::count(of_one_size, collective.operation) > 0 ||
                              (collective.backend == "gloo" && collective.operation == "all_gather");
    if (!size_matters) return collective.operation;
    return fmt::format("{} {} {}", collective.operation, collective.elements,
                       collective.tensors.substr(0, collective.tensors.find('[')));
}

/// A collective or a message that some rank waits in, and how its members stand to it.
struct Meeting {
    Party waiting;
    /// Those that have come, by signature.
    std::map<std::string, Party> arrived;
    /// Those that have not, or that wait in something older.
    Participants absent;
    /// Some members have given no trace.
    bool lacks_members = false;

    /// The share of its members that wait in it, and then their number.
    [[nodiscard]] std::pair<double, std::size_t> turnout() const {
        const std::size_t come = waiting.ranks.size();
        return {static_cast<double>(come) / static_cast<double>(come + absent.size()), come};
    }
};

/// Of meetings that lack members, the one that fewest have come to although they are wanted at another. Null if none
/// is.
const Meeting* find_emptiest(const std::vector<const Meeting*>& open) {
    std::set<const Participant*> wanted;
    for (const Meeting* meeting : open) wanted.insert(meeting->absent.begin(), meeting->absent.end());
    const Meeting* emptiest = nullptr;
    for (const Meeting* meeting : open) {
        const bool is_wanted =
            std::ranges::any_of(meeting->waiting.ranks, [&](const Participant* each) { return wanted.contains(each); });
        if (is_wanted && (emptiest == nullptr || meeting->turnout() <= emptiest->turnout())) emptiest = meeting;
    }
    return emptiest;
}

/// The ranks that wait at `wrong`, beside the fullest of the meetings that lack any of them.
Impasse blame_meeting(const Meeting& wrong, std::vector<const Meeting*> open) {
    const std::set<const Participant*> strays(wrong.waiting.ranks.begin(), wrong.waiting.ranks.end());
    const auto is_stray = [&](const Participant* each) { return strays.contains(each); };
    std::erase_if(open, [&](const Meeting* meeting) { return std::ranges::none_of(meeting->absent, is_stray); });
    const Meeting& right = **std::ranges::max_element(open, {}, &Meeting::turnout);
    return {Kind::astray, right.waiting, wrong.waiting, wrong.turnout().first >= right.turnout().first};
}

/// The largest party, and all the others as one, if there are any.
std::optional<Impasse> split_off_minority(const std::map<std::string, Party>& parties) {
    if (parties.size() < 2) return std::nullopt;
    std::vector<const Party*> by_size;
    by_size.reserve(parties.size());
    for (const auto& [key, party] : parties) by_size.push_back(&party);
    std::ranges::sort(by_size, {}, [](const Party* party) {
        return std::pair{-std::ssize(party->ranks), party->ranks.front()->state.rank};
    });
    Impasse impasse{Kind::astray, *by_size[0], *by_size[1], by_size[0]->ranks.size() == by_size[1]->ranks.size()};
    for (std::size_t index = 2; index < by_size.size(); ++index)
        impasse.odd.ranks.insert(impasse.odd.ranks.end(), by_size[index]->ranks.begin(), by_size[index]->ranks.end());
    return impasse;
}

class WaitGraph {
public:
    WaitGraph(const std::vector<Participant>& participants, Duration patience)
        : participants_{participants}, patience_{patience} {
        for (const Participant& each : participants) index(each);
        const auto has_waited = [](Duration time) {
            return [time](const Participant& each) { return each.waits() && each.trace->quiet_for >= time; };
        };
        if (std::ranges::none_of(participants, has_waited(patience))) return;
        const auto began_with_it = has_waited(patience - std::min(sampling_spread, patience / 2));
        for (const Participant& each : participants) {
            if (began_with_it(each)) reach(each);
        }
        // The list grows while it is walked.
        for (std::size_t next = 0; next < reached_.size() && work_left_ > 0; ++next) follow(*reached_[next]);
    }

    [[nodiscard]] std::optional<Impasse> explain() const {
        for (const auto rule : {&WaitGraph::find_mismatch, &WaitGraph::find_absent, &WaitGraph::find_silent,
                                &WaitGraph::find_complete, &WaitGraph::find_idle, &WaitGraph::find_circle}) {
            if (auto impasse = (this->*rule)()) return impasse;
        }
        return std::nullopt;
    }

private:
    struct Group {
        int size = 0;
        Participants members;
    };

    void index(const Participant& each) {
        by_number_.emplace(each.state.rank, &each);
        if (!each.has_answered()) return;
        work_left_ += most_meetings_per_rank * (std::ssize(each.trace->collectives) + 1);
        for (const ProcessGroup& given : each.trace->groups) {
            Group& group = groups_[given.name];
            group.size = std::max(group.size, given.size);
            if (group.members.empty() || group.members.back() != &each) group.members.push_back(&each);
        }
        const Collective* awaited = each.awaited();
        if (awaited == nullptr || awaited->is_message) return;
        Party& oldest = oldest_[sequence_of(*awaited)];
        if (oldest.collective == nullptr || awaited->number < oldest.collective->number) oldest = {{}, awaited};
        if (awaited->number == oldest.collective->number) oldest.ranks.push_back(&each);
    }

    void reach(const Participant& each) {
        if (each.waits() && seen_.insert(&each).second) reached_.push_back(&each);
    }

    void follow(const Participant& waiter) {
        const Collective* awaited = waiter.awaited();
        if (awaited == nullptr || (awaited->is_message && !by_number_.contains(awaited->peer.value_or(-1)))) {
            unrecorded_.push_back(&waiter);
            return;
        }
        if (awaited->is_message) {
            meetings_.push_back(meet_peer(waiter, *awaited, *by_number_.at(awaited->peer.value_or(-1))));
        } else if (auto oldest = oldest_.extract(sequence_of(*awaited))) {
            meetings_.push_back(meet_group(std::move(oldest.mapped())));
        } else {
            return;  // It waits in, or behind, one that has been looked at.
        }
        for (const Participant* absent : meetings_.back().absent) reach(*absent);
    }

    static Meeting meet_peer(const Participant& waiter, const Collective& message, const Participant& peer) {
        Meeting meeting{.waiting = {{&waiter}, &message}, .lacks_members = !peer.has_answered()};
        const Collective* theirs = peer.awaited();
        if (theirs != nullptr && theirs->peer == waiter.state.rank && theirs->operation != message.operation) {
            meeting.arrived[""] = {{&waiter, &peer}, &message};
        } else if (peer.has_answered()) {
            meeting.absent.push_back(&peer);
        }
        return meeting;
    }

    Meeting meet_group(Party waiting) {
        const Collective& awaited = *waiting.collective;
        const Group& group = groups_[awaited.group];
        Meeting meeting{.waiting = std::move(waiting), .lacks_members = std::ssize(group.members) < group.size};
        // Ranks that each start a world of their own use the same names, and cannot be compared.
        if (group.size > 0 && std::ssize(group.members) > group.size) return meeting;
        for (const Participant* member : group.members) {
            work_left_ -= std::ssize(member->trace->collectives) + 1;
            const Collective* same = nullptr;
            bool is_past = false;
            for (const Collective& each : member->trace->collectives) {
                if (each.is_message || sequence_of(each) != sequence_of(awaited)) continue;
                if (each.number == awaited.number) same = &each;
                is_past |= each.number > awaited.number;
            }
            const bool is_queued = same != nullptr && !same->finished && same != member->awaited();
            if (is_queued || (same == nullptr && !is_past)) {
                meeting.absent.push_back(member);
            } else if (same != nullptr) {
                meeting.arrived.try_emplace(signature_of(*same), Party{{}, same}).first->second.ranks.push_back(member);
            }
        }
        return meeting;
    }

    [[nodiscard]] std::optional<Impasse> find_mismatch() const {
        for (const Meeting& meeting : meetings_) {
            if (auto impasse = split_off_minority(meeting.arrived)) return impasse;
        }
        return std::nullopt;
    }

    /// Members that have not come, and wait for nobody.
    [[nodiscard]] std::optional<Impasse> find_absent() const {
        std::optional<Impasse> impasse;
        std::set<const Participant*> named;
        for (const Meeting& meeting : meetings_) {
            for (const Participant* absent : meeting.absent) {
                if (absent->waits() || !named.insert(absent).second) continue;
                if (!impasse) impasse = Impasse{Kind::missing, meeting.waiting};
                impasse->odd.ranks.push_back(absent);
            }
        }
        return impasse;
    }

    /// Members that cannot say where they are, because they are stopped, hold the GIL or have left.
    [[nodiscard]] std::optional<Impasse> find_silent() const {
        const auto meeting = std::ranges::find_if(meetings_, &Meeting::lacks_members);
        if (meeting == meetings_.end() && unrecorded_.empty()) return std::nullopt;
        Participants silent;
        Participants without_trace;
        for (const Participant& each : participants_) {
            const RankState& state = each.state;
            const bool has_failed = state.exit_code != 0 || state.signal != 0;
            if (!each.has_answered() && !has_failed) (each.trace != nullptr ? silent : without_trace).push_back(&each);
        }
        // A rank that has no trace may have no part in the collectives, unless some member is wanting.
        if (silent.empty() && meeting != meetings_.end()) silent = std::move(without_trace);
        if (silent.empty()) return std::nullopt;
        return Impasse{Kind::missing, meeting == meetings_.end() ? Party{unrecorded_} : meeting->waiting, {silent}};
    }

    [[nodiscard]] std::optional<Impasse> find_complete() const {
        for (const Meeting& meeting : meetings_) {
            if (meeting.absent.empty() && !meeting.lacks_members && !meeting.arrived.empty())
                return Impasse{Kind::network, meeting.arrived.begin()->second};
        }
        return std::nullopt;
    }

    /// A wait that has no record may be for any rank that is not waiting itself, and has stood still too.
    [[nodiscard]] std::optional<Impasse> find_idle() const {
        Participants idle;
        for (const Participant& each : participants_) {
            if (each.has_answered() && !each.waits() && each.trace->quiet_for >= patience_ / 2) idle.push_back(&each);
        }
        if (unrecorded_.empty() || idle.empty()) return std::nullopt;
        return Impasse{Kind::missing, {unrecorded_}, {idle}};
    }

    /// Everybody waits for somebody. The meeting that the smallest share has come to is taken for the wrong one.
    [[nodiscard]] std::optional<Impasse> find_circle() const {
        const auto is_at_work = [](const Participant& each) { return each.has_answered() && !each.waits(); };
        if (!unrecorded_.empty() && std::ranges::any_of(participants_, is_at_work)) return std::nullopt;
        std::vector<const Meeting*> open;
        for (const Meeting& meeting : meetings_) {
            if (!meeting.absent.empty()) open.push_back(&meeting);
        }
        if (open.empty()) return meetings_.empty() ? compare_places() : std::nullopt;
        if (const Meeting* emptiest = find_emptiest(open)) return blame_meeting(*emptiest, open);
        // Those that are wanted wait in calls without a record.
        const Meeting& fullest = **std::ranges::max_element(open, {}, &Meeting::turnout);
        const Party odd{fullest.absent, fullest.absent.front()->awaited()};
        return Impasse{Kind::astray, fullest.waiting, odd, odd.ranks.size() >= fullest.waiting.ranks.size()};
    }

    /// Where no wait has a record, only the stacks can differ.
    [[nodiscard]] std::optional<Impasse> compare_places() const {
        // One that has failed may have been anywhere.
        if (unrecorded_.size() < 2 || !std::ranges::all_of(participants_, &Participant::waits)) return std::nullopt;
        std::map<std::string, Party> by_place;
        for (const Participant& each : participants_) by_place[place_of(each.state)].ranks.push_back(&each);
        return split_off_minority(by_place).value_or(Impasse{Kind::network, by_place.begin()->second});
    }

    const std::vector<Participant>& participants_;
    Duration patience_;
    std::map<int, const Participant*> by_number_;
    std::map<std::string_view, Group> groups_;
    /// In each sequence, the earliest collective that a rank waits in, until it has been looked at.
    std::map<Sequence, Party> oldest_;
    std::set<const Participant*> seen_;
    Participants reached_;
    std::vector<Meeting> meetings_;
    Participants unrecorded_;
    /// Keeps the work linear, whatever the traces claim.
    std::int64_t work_left_ = 0;
};

}  // namespace

std::optional<Impasse> find_impasse(const std::vector<Participant>& participants, Duration patience) {
    return WaitGraph{participants, patience}.explain();
}

}  // namespace dlaunch
