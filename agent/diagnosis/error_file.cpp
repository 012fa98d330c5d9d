#include "agent/diagnosis/error_file.hpp"

#include "common/json.hpp"
#include "common/os/descriptor.hpp"
#include "common/os/exec.hpp"
#include "common/text.hpp"

namespace dlaunch {

std::optional<std::string> read_error_file(const std::filesystem::path& path) {
    if (!is_file(path)) return std::nullopt;
    // Not Json, whose objects copy their values as they grow: a deep one would overflow the stack.
    const auto json = nlohmann::json::parse(read_file(path).value_or(""), nullptr, false);
    const nlohmann::json::json_pointer place{"/message/extraInfo/py_callstack"};
    if (!json.is_object() || !json.contains(place) || !json[place].is_string()) return std::nullopt;
    return json[place].get<std::string>();
}

std::string as_error_file(const Verdict& verdict) {
    const RankEvidence evidence =
        verdict.details.first_victim.value_or(verdict.details.culprit.value_or(Culprit{})).evidence;
    const Json details{{"py_callstack", evidence.excerpt}, {"timestamp", std::to_string(wall_clock_ms() / 1000)}};
    const Json json{{"message",
                     {{"message", evidence.exception.empty() ? verdict.reason : evidence.exception},
                      {"extraInfo", details},
                      {"errorCode", verdict.exit_code}}}};
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace dlaunch
