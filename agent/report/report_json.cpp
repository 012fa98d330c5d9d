
#include "agent/report/finding_json.hpp"
#include "agent/report/history_json.hpp"
#include "agent/report/report.hpp"
#include "common/json.hpp"
#include "common/os/signals.hpp"

namespace dlaunch {
namespace {

Json describe_culprit(const Culprit& culprit) {
    const RankEvidence& evidence = culprit.evidence;
    return {{"rank", culprit.rank},
            {"host", culprit.host},
            {"node_rank", culprit.node_rank},
            {"gpu", or_null(evidence.gpus)},
            {"pid", culprit.pid},
            {"exit_code", culprit.signal == 0 && !culprit.held_others_up ? Json(culprit.exit_code) : Json{}},
            {"signal", culprit.signal == 0 ? Json{} : Json(signal_name(culprit.signal))},
            {"exception", or_null(evidence.exception)},
            {"last_words", evidence.excerpt},
            {"out_of_memory", evidence.out_of_memory},
            {"memory", or_null(evidence.memory)},
            {"hint", or_null(hint_for(evidence.excerpt))},
            {"logs", or_null(evidence.logs)},
            {"held_others_up", culprit.held_others_up},
            {"stack", or_null(culprit.stack)}};
}

}  // namespace

std::string report_as_json(const std::string& job_id, const Verdict& verdict, const Progress& progress,
                           const JobHistory& history, Duration elapsed) {
    const FailureEvidence& details = verdict.details;
    Json json{{"version", 1},
              {"job_id", or_null(job_id)},
              {"exit_code", verdict.exit_code},
              {"reason", or_null(verdict.reason)},
              {"cause", details.culprit ? describe_culprit(*details.culprit) : Json{}},
              {"also_failed", Json::array()},
              {"lost_peer", details.lost_peer},
              {"stopped", details.stopped},
              {"left_early", details.left_early ? Json(*details.left_early) : Json{}},
              {"stacks", or_null(details.whole_stacks)},
              {"logs", or_null(progress.logs)},
              {"attempts", progress.attempt + 1},
              {"restarts", progress.restarts},
              {"nodes", progress.nodes},
              {"world_size", progress.world_size},
              {"phases_ms", Json::object()},
              {"elapsed_ms", elapsed.count()},
              {"finding", details.finding ? describe_finding(*details.finding) : Json{}},
              {"first_victim", details.first_victim ? describe_culprit(*details.first_victim) : Json{}}};
    for (const RankGroup& group : details.failed) {
        json["also_failed"].push_back(
            {{"ranks", group.ranks}, {"count", group.count}, {"how", group.how}, {"alike", group.like_culprit}});
    }
    json["evicted"] = Json::array();
    for (const Eviction& eviction : verdict.evicted) {
        json["evicted"].push_back({{"host", eviction.host},
                                   {"cause", name_of(eviction.cause)},
                                   {"reason", eviction.reason},
                                   {"evidence", eviction.evidence}});
    }
    for (const Phase& phase : progress.phases)
        json["phases_ms"][phase.name] = static_cast<double>(phase.microseconds) / 1000;
    add_history(history, json);
    return as_document(json);
}

}  // namespace dlaunch
