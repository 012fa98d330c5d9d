#include "launcher/options/option_names.hpp"
#include "launcher/options/options.hpp"
#include "launcher/schedulers/scheduler.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;
using Strings = std::vector<std::string>;

namespace {

/// The name of the option that the flag stands for once these options have been added, or the error.
std::string meaning_of(const std::string& flag, const Strings& added = {}) {
    std::vector<DeclaredOption> options = declared_options();
    for (const std::string& name : added) options.insert(options.begin(), {name, "VALUE"});
    try {
        return find_long_option(flag, options).name;
    } catch (const Failure& failure) {
        return failure.what();
    }
}

Strings values_of(const char* name, const Strings& arguments) {
    CommandLine line = read_command_line(arguments, {});
    Strings values;
    for (const Setting& setting : line.settings[name]) values.push_back(setting.value);
    return values;
}

}  // namespace

TEST_CASE("a released abbreviation keeps its meaning when options are added") {
    const Strings added{"job", "requeue", "max-node-failures", "join"};
    CHECK(meaning_of("--jo", added) == "join-timeout");
    CHECK(meaning_of("--join", added) == "join-timeout");
    CHECK(meaning_of("--re", added) == "redirects");
    CHECK(meaning_of("--store_", added) == "store-allow");
    CHECK(meaning_of("--max", added) == "max-restarts");
}

TEST_CASE("an added option has the abbreviations that no release took") {
    const Strings added{"job", "zone", "master"};
    CHECK(meaning_of("--job", added) == "job");
    CHECK(meaning_of("--zo", added) == "zone");
    CHECK(meaning_of("--wrap", added) == "wrap");
    CHECK(meaning_of("--wrap_", added) == "wrap-ranks");
    CHECK(meaning_of("--master", added) == "master");
    CHECK(mentions(meaning_of("--wr", added), "could be --wrap or --wrap-ranks;"));
    CHECK(mentions(meaning_of("--mas", added), "could be --master-addr or --master-port or --master;"));
}

TEST_CASE("no option's whole name is a released abbreviation of another") {
    const std::vector<DeclaredOption> options = declared_options();
    for (const DeclaredOption& option : options)
        CHECK(find_long_option("--" + option.name, options).name == option.name);
}

TEST_CASE("a value arrives as it was typed, also where CLI11 has a notation like it") {
    for (const std::string value : {"", "[a,b]", "{}", "%%", "++", "-l", "a=b", " a ", "\"a\"", "true"}) {
        CHECK(values_of("role", {"--role", value, "-v"}) == Strings{value});
        CHECK(values_of("role", {"--role=" + value, "-v"}) == Strings{value});
        CHECK(values_of("label", {"--label=" + value, "-v"}) == Strings{value});
    }
    CHECK(values_of("launcher-arg", {"--launcher-arg", "--", "--launcher-arg", "--help"}) == Strings{"--", "--help"});
    CHECK(values_of("env", {"-xA", "-x=B=1", "-x", "C", "-xD=1", "-x="}) == Strings{"A", "B=1", "C", "D=1", ""});
}

TEST_CASE("a switch never takes the next word") {
    const CommandLine line = read_command_line({"--label", "0", "--label"}, {});
    CHECK(line.program == Strings{"0", "--label"});
    CHECK(values_of("label", {"--label=0", "-l", "--label"}) == Strings{"0", "1", "1"});
}

TEST_CASE("the help names every starter") {
    const Strings lines = split(help_text(), '\n');
    const auto line =
        std::ranges::find_if(lines, [](const std::string& text) { return mentions(text, "--launcher HOW"); });
    REQUIRE(line != lines.end());
    for (const std::string& starter : starter_names()) CHECK(mentions(*line, starter));
}

TEST_CASE("a job's placement keeps its nodes and network, and nothing about its program or output") {
    const Strings arguments = words(
        "--hosts a,b --nnodes 1:2 --network ib0 -x NCCL_DEBUG=INFO --join-timeout 5 "
        "--label --tee 3 --preload torch --report out --max-restarts 3 --hang-timeout 1 --per-node train");
    const Options options = placement_only(interpret(read_command_line(arguments, {}), {}, starter_names()));
    CHECK(options.hosts == "a,b");
    CHECK(options.nnodes == 2);
    CHECK(options.spec.recovery.least_members == 1);
    CHECK(options.spec.network == "ib0");
    CHECK(options.spec.extra_environment == Strings{"NCCL_DEBUG=INFO"});
    CHECK(options.spec.join_timeout == 5s);

    CHECK_FALSE(options.spec.output.label);
    CHECK(options.spec.output.tee.of_all == 0);
    CHECK(options.spec.preload.empty());
    CHECK(options.report.empty());
    CHECK(options.spec.max_restarts == 0);
    CHECK(options.spec.hang_timeout == 0s);
    CHECK(options.spec.hosted_store);
    CHECK(options.spec.program.name.empty());
}
