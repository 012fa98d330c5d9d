#include "agent/process/keeper_link.hpp"

namespace dlaunch {

KeeperLink::KeeperLink(EventLoop& loop, Keeper& keeper, Handlers handlers)
    : loop_{loop},
      keeper_{keeper},
      commands_{loop, keeper.commands(), handlers.drained},
      reports_{loop, keeper.take_reports()} {
    const auto frame = [hear = std::move(handlers.message)](std::string_view body) {
        if (const auto message = decode_keeper(body)) hear(*message);
    };
    reports_.start(SIZE_MAX,
                   {.frame = frame, .closed = [closed = std::move(handlers.closed)](const Transfer&) { closed(); }});
}

void KeeperLink::send(const KeeperMessage& message, const std::vector<int>& descriptors) {
    commands_.send(encode_keeper(message), descriptors);
}

void KeeperLink::end(Keeper::Ending ending, Callback ended) {
    reports_.stream().pause();
    endings_.emplace_back(loop_).start(keeper_.ender(ending), std::move(ended));
}

}  // namespace dlaunch
