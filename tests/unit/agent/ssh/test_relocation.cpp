#include <set>

#include "agent/ssh/relocation.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

namespace {

Relocator relocator_on_host_with(std::set<std::string> paths) {
    return {{{"/home/me/a,b", "/disk/a,b"}, "/copy"},
            [paths = std::move(paths)](const std::string& path) { return paths.contains(path); }};
}

}  // namespace

TEST_CASE("only whole paths into the synced folder are moved") {
    AgentSpec spec;
    spec.program.arguments = {"/home/me/a,b",   "x=/disk/a,b/1,/disk/a,b/2:/disk/a,b",
                              "/home/me/a,b2",  "/mnt/disk/a,b",
                              "see /disk/a,b",  "/disk/a,b/data",
                              "/disk/a,b/both", ""};
    relocator_on_host_with({"/disk/a,b/data", "/disk/a,b/both", "/copy/both"}).adapt(spec);
    CHECK(spec.program.arguments == std::vector<std::string>{"/copy", "x=/copy/1,/copy/2:/copy", "/home/me/a,b2",
                                                             "/mnt/disk/a,b", "see /disk/a,b", "/disk/a,b/data",
                                                             "/copy/both", ""});
}

TEST_CASE("an environment that the host has too stays active there") {
    const Environment forwarded{{"PATH", "/home/me/env/bin:/usr/bin"},
                                {"VIRTUAL_ENV", "/home/me/env"},
                                {"HF_HOME", "/home/me/models"},
                                {"OTHER", "/home/meg"}};
    const Environment own{{"PATH", "/opt/conda/bin:/usr/bin"}};
    Environment expected = forwarded;
    expected["PATH"] = "/home/me/env/bin:/opt/conda/bin:/usr/bin";
    CHECK(relocator_on_host_with({"/home/me", "/home/me/env", "/home/me/env/bin", "/usr/bin"})
              .adapt(forwarded, "/home/me", own) == expected);
    CHECK(relocator_on_host_with({"/usr/bin"}).adapt(forwarded, "/home/me", own) ==
          Environment{{"PATH", "/opt/conda/bin:/usr/bin"}, {"OTHER", "/home/meg"}});
}
