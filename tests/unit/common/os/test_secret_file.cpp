#include "common/os/secret_file.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

std::string secret_of_file(const std::string& bytes) {
    TemporaryFolder folder;
    const std::string path = folder.write("key", bytes);
    std::filesystem::permissions(path, std::filesystem::perms::owner_read);
    return read_secret_file(path);
}

}  // namespace

TEST_CASE("a key is the same however an editor saved it") {
    for (const std::string& key : {make_named_secret("alice"), std::string{"a shared  secret # of ample length"}}) {
        std::string wide = "\xff\xfe";
        for (const char letter : key + "\r\n") wide += std::string{letter, '\0'};
        for (const std::string& bytes : {key, key + "\r\n", "\xef\xbb\xbf" + key + "\n", wide})
            CHECK(secret_of_file(bytes) == key);
    }
}

TEST_CASE("a named key may be wrapped, and have comment lines") {
    const std::string key = make_named_secret("alice");
    CHECK(secret_of_file("# for the cluster\n" + join(words(key), " \r\n\t")) == key);
}

TEST_CASE("a key of random bytes is not taken for text") {
    for (const std::string& start : {std::string{"\xff\xfe"}, std::string{"\xef\xbb\xbf"}, std::string{'a', '\0'}}) {
        const std::string bytes = start + std::string(30, '\x91');
        CHECK(secret_of_file(bytes) == bytes);
    }
}
