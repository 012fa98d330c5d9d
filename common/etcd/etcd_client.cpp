#include "common/etcd/etcd_client.hpp"

#include <openssl/evp.h>

#include <algorithm>

#include "common/json.hpp"
#include "common/overloaded.hpp"
#include "common/text.hpp"

namespace dlaunch {
namespace {

constexpr int deepest_reply = 16;

/// This member cannot answer, and another may.
struct MemberTrouble : std::runtime_error {
    using std::runtime_error::runtime_error;
};

[[noreturn]] void reject_reply() { throw MemberTrouble{"its reply is not that of etcd 3.4 or later"}; }

std::string to_base64(std::string_view bytes) {
    std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
    const int size =
        EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                        reinterpret_cast<const unsigned char*>(bytes.data()), static_cast<int>(bytes.size()));
    text.resize(static_cast<std::size_t>(size));
    return text;
}

// The gateway leaves out what is empty or 0, and writes bytes in base64 and 64-bit numbers as strings.

std::string bytes_field(const Json& object, const char* name) {
    const std::string text = object.value(name, "");
    std::string bytes(text.size(), '\0');
    const int size =
        EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                        reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
    const int padding = static_cast<int>(text.ends_with("=")) + static_cast<int>(text.ends_with("=="));
    if (size < padding) reject_reply();
    bytes.resize(static_cast<std::size_t>(size - padding));
    return bytes;
}

std::int64_t number_field(const Json& object, const char* name) {
    const auto number = parse_integer(object.value(name, "0"));
    if (!number) reject_reply();
    return *number;
}

Json span_json(std::string_view key, std::string_view end) {
    return {{"key", to_base64(key)}, {"range_end", to_base64(end)}};
}

Json range_json(const EtcdRange& range) {
    Json json = span_json(range.key, range.end);
    json["limit"] = std::to_string(range.limit);
    return json;
}

Json put_json(const EtcdPut& put) {
    return {{"key", to_base64(put.key)}, {"value", to_base64(put.value)}, {"lease", std::to_string(put.lease)}};
}

Json operations_json(const std::vector<EtcdOperation>& operations) {
    Json list = Json::array();
    for (const EtcdOperation& operation : operations) {
        Json& json = list.emplace_back();
        std::visit(Overloaded{
                       [&](const EtcdRange& range) { json["request_range"] = range_json(range); },
                       [&](const EtcdPut& put) { json["request_put"] = put_json(put); },
                       [&](const EtcdDelete& gone) { json["request_delete_range"] = span_json(gone.key, gone.end); },
                   },
                   operation);
    }
    return list;
}

Json condition_json(const EtcdCondition& condition) {
    const bool of_creation = condition.of == EtcdCondition::Of::creation;
    return {{"key", to_base64(condition.key)},
            {"result", "EQUAL"},
            {"target", of_creation ? "CREATE" : "MOD"},
            {of_creation ? "create_revision" : "mod_revision", std::to_string(condition.revision)}};
}

void add_entries(const Json& range, EtcdReply& reply) {
    reply.more = reply.more || range.value("more", false);
    if (!range.contains("kvs")) return;
    for (const Json& entry : range.at("kvs")) {
        reply.entries.push_back({bytes_field(entry, "key"), bytes_field(entry, "value"),
                                 number_field(entry, "create_revision"), number_field(entry, "mod_revision"),
                                 number_field(entry, "lease")});
    }
}

EtcdReply read_reply(const Json& json) {
    EtcdReply reply{number_field(json.at("header"), "revision"), json.value("succeeded", false)};
    add_entries(json, reply);
    if (!json.contains("responses")) return reply;
    for (const Json& response : json.at("responses")) {
        if (response.contains("response_range")) add_entries(response.at("response_range"), reply);
    }
    return reply;
}

/// Throws what an error of the gateway means. The numbers are gRPC's status codes.
[[noreturn]] void throw_refusal(const Json& error, const EtcdUrl& url) {
    const int code = error.value("code", error.value("grpc_code", 0));
    const std::string message = printable(error.value("message", ""));
    const std::string words = fmt::format("etcd at {} says: {}", url.text(), message);
    if (contains(message, "database space exceeded")) throw EtcdError{EtcdError::Kind::no_space, words};
    if (contains(message, "lease not found")) throw EtcdError{EtcdError::Kind::no_lease, words};
    constexpr std::array lasting{/*InvalidArgument*/ 3, /*PermissionDenied*/ 7, /*OutOfRange*/ 11,
                                 /*Unauthenticated*/ 16};
    if (std::ranges::count(lasting, code) > 0 || contains(message, "larger than max"))
        throw EtcdError{EtcdError::Kind::refused, words};
    if (message.empty()) reject_reply();
    throw MemberTrouble{message};
}

Json open_reply(const HttpReply& reply, const EtcdUrl& url) {
    const auto bound_depth = [](int depth, Json::parse_event_t, const Json&) {
        if (depth > deepest_reply) reject_reply();
        return true;
    };
    Json json = Json::parse(reply.body, bound_depth, false);
    if (!json.is_object()) {
        throw MemberTrouble{fmt::format("it answers HTTP {} with {}, and not as the JSON gateway of etcd 3.4 or later",
                                        reply.status, quote(truncated(trim(reply.body), 100)))};
    }
    // A call that streams, as keepalive does, wraps its result or its error.
    if (json.contains("error") && json.at("error").is_object()) throw_refusal(json.at("error"), url);
    if (reply.status != 200) throw_refusal(json, url);
    if (json.contains("result")) return std::move(json.at("result"));
    return json;
}

}  // namespace

EtcdClient::EtcdClient(const EtcdAccess& access)
    : member_timeout_{access.member_timeout}, most_reply_bytes_{access.most_reply_bytes} {
    for (const EtcdUrl& url : access.members) members_.emplace_back(url, access.tls);
}

template <class Request, class Read>
auto EtcdClient::call(std::string_view path, const Request& request, TimePoint deadline, Read read) {
    const std::string body = request.dump();
    std::vector<std::string> troubles;
    while (troubles.size() < members_.size() && (troubles.empty() || Clock::now() < deadline)) {
        HttpClient& member = members_[current_];
        std::string trouble;
        try {
            const TimePoint limit = std::min<TimePoint>(deadline, Clock::now() + member_timeout_);
            const Json reply = open_reply(member.post(path, body, most_reply_bytes_, limit), member.url());
            if (!reply.contains("header")) reject_reply();
            return read(reply);
        } catch (const HttpError& error) {
            trouble = error.what();
        } catch (const MemberTrouble& error) {
            trouble = error.what();
        } catch (const Json::exception&) {
            trouble = "its reply is malformed";
        }
        troubles.push_back(fmt::format("{}: {}", member.url().text(), trouble));
        current_ = (current_ + 1) % members_.size();
    }
    std::ranges::sort(troubles);  // The same troubles read the same, whichever member was asked first.
    throw EtcdError{EtcdError::Kind::unavailable, fmt::format("no member of etcd serves ({})", join(troubles, "; "))};
}

EtcdReply EtcdClient::range(const EtcdRange& range, TimePoint deadline) {
    return call("/v3/kv/range", range_json(range), deadline, read_reply);
}

EtcdReply EtcdClient::erase(const EtcdDelete& keys, TimePoint deadline) {
    return call("/v3/kv/deleterange", span_json(keys.key, keys.end), deadline, read_reply);
}

EtcdReply EtcdClient::transact(const EtcdTransaction& transaction, TimePoint deadline) {
    Json request{{"compare", Json::array()}};
    for (const EtcdCondition& each : transaction.conditions) request["compare"].push_back(condition_json(each));
    request["success"] = operations_json(transaction.then);
    request["failure"] = operations_json(transaction.otherwise);
    return call("/v3/kv/txn", request, deadline, read_reply);
}

void EtcdClient::compact(std::int64_t revision, TimePoint deadline) {
    call("/v3/kv/compaction", Json{{"revision", std::to_string(revision)}}, deadline, read_reply);
}

EtcdLease EtcdClient::grant_lease(std::chrono::seconds time_to_live, TimePoint deadline) {
    return call("/v3/lease/grant", Json{{"TTL", std::to_string(time_to_live.count())}}, deadline,
                [](const Json& reply) {
                    return EtcdLease{number_field(reply, "ID"), std::chrono::seconds{number_field(reply, "TTL")}};
                });
}

bool EtcdClient::keep_alive(std::int64_t lease, TimePoint deadline) {
    return call("/v3/lease/keepalive", Json{{"ID", std::to_string(lease)}}, deadline,
                [](const Json& reply) { return number_field(reply, "TTL") > 0; });
}

void EtcdClient::revoke_lease(std::int64_t lease, TimePoint deadline) {
    try {
        call("/v3/lease/revoke", Json{{"ID", std::to_string(lease)}}, deadline, read_reply);
    } catch (const EtcdError& error) {
        if (error.kind != EtcdError::Kind::no_lease) throw;
    }
}

}  // namespace dlaunch
