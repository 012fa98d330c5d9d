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

TEST_CASE("a key is the bytes of its file, and advice names what an editor has done to them") {
    const std::string key = make_named_secret("alice");
    CHECK(secret_of_file(key + "\r\n") == key);
    std::string wide = "\xff\xfe";
    for (const char letter : key + "\r\n") wide += std::string{letter, '\0'};
    const std::vector<std::pair<std::string, std::string>> files{{"\xef\xbb\xbf" + key, "byte-order mark"},
                                                                 {wide, "UTF-16"},
                                                                 {"# for the cluster\n" + key, "# lines"},
                                                                 {key + "\n# for the cluster", "# lines"},
                                                                 {join(words(key), "\r\n"), "wrapped"}};
    for (const auto& [bytes, cause] : files) {
        CHECK(secret_of_file(bytes) == bytes);
        CHECK(mentions(advise_on_secret(bytes, "It"), cause));
    }
}

TEST_CASE("a sound key gets no advice") {
    const std::string noise(30, '\x91');
    for (const std::string& secret : {make_named_secret("alice"), std::string{"#two words"}, std::string{"bG9u\nZw=="},
                                      "\xff\xfe" + noise, "\xef\xbb\xbf" + noise, noise + "\n#"})
        CHECK(advise_on_secret(secret, "It").empty());
}
