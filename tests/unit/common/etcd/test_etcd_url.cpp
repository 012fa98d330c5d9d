#include "common/etcd/etcd_url.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("the URLs of etcd may lack a scheme or a port, and repeat") {
    const std::vector<EtcdUrl> urls = parse_etcd_urls("a, HTTPS://b:1/,http://[::1]:2,::1,a:2379", "--etcd");
    CHECK(urls == std::vector<EtcdUrl>{{"a"}, {"b", 1, true}, {"::1", 2}, {"::1"}});
    CHECK(urls.at(2).text() == "http://[::1]:2");
    CHECK(parse_etcd_urls("a,http://b", "--etcd", true) == std::vector<EtcdUrl>{{"a", 2379, true}, {"b"}});
}

TEST_CASE("a bad URL of etcd is refused, and a password in it is not repeated") {
    for (const char* text : {"", "a,", "ftp://a", "http://a/v3", "a:0", "a:65536", "a?b", "http://", "a\nb"})
        CHECK(failure_of([&] { return parse_etcd_urls(text, "--etcd"); }).starts_with("--etcd: "));
    const std::string refusal = failure_of([] { return parse_etcd_urls("http://me:hush@a", "--etcd"); });
    CHECK((mentions(refusal, "no user or password") && !mentions(refusal, "hush")));
}
