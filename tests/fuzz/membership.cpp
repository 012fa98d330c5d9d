// Whatever four agents may say to a job: no user may crash a daemon that others share.
// Each step is one byte for the link and the event, one for a length, and a frame's body.

#include <array>

#include "common/failure.hpp"
#include "rendezvousd/job/job.hpp"
#include "tests/fuzz/target.hpp"
#include "tests/support/job_disk.hpp"

namespace dlaunch {
namespace {

/// Delivers events in the way of the Daemon: a link's first message is a Join, and no later one is.
class Scene {
public:
    explicit Scene(bool standing) : job_{standing} {}

    void step(unsigned choice, std::string_view body) {
        const unsigned agent = choice % 4;
        const unsigned event = choice / 4 % 8;
        if (event == 0) {
            now_ += 250ms * (1 << (body.size() % 14));
        } else if (event == 1) {
            job_.link_closed(std::exchange(links_.at(agent), 0), body.empty(), now_);
        } else if (event == 2) {
            if (began_) job_.answer(++last_link_, Query{}, now_);
        } else if (event == 3) {
            restart_daemon();
        } else if (const auto message = decode_job(body)) {
            deliver(agent, *message);
        }
        if (began_ && job_.next_deadline() <= now_) job_.advance_to(now_);
        disk_.save(job_);
        for (const Envelope& envelope : job_.take_outbox()) static_cast<void>(encode_job(envelope.message));
    }

private:
    void deliver(unsigned agent, const JobMessage& message) {
        const auto* join = std::get_if<Join>(&message);
        if (join == nullptr) {
            job_.receive(links_.at(agent), message, now_);
        } else if (began_ || find_flaw(*join).empty()) {
            began_ = true;
            Route route;
            route.peer.address = Address::parse(fmt::format("10.0.0.{}", agent / 2)).value_or(Address{});
            job_.join(links_.at(agent) = ++last_link_, *join, route, now_);
        }
    }

    void restart_daemon() {
        if (disk_.empty()) return;
        try {
            job_ = disk_.restore(now_);
        } catch (const Failure&) {
            expect(false, "what was saved can be read, and is whole");
        }
        links_ = {};
    }

    Job job_;
    TimePoint now_ = TimePoint{} + 1h;
    std::array<LinkId, 4> links_{};
    LinkId last_link_ = 0;
    bool began_ = false;
    JobDisk disk_;
};

}  // namespace

void fuzz(std::string_view input) {
    Scene scene{take_byte(input) % 2 == 0};
    while (!input.empty()) {
        const unsigned choice = take_byte(input);
        const std::size_t length = take_byte(input);
        const std::string_view body = input.substr(0, length);
        input.remove_prefix(body.size());
        scene.step(choice, body);
    }
}

}  // namespace dlaunch
