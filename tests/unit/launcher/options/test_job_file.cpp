#include "launcher/options/job_file.hpp"
#include "tests/unit/catch.hpp"

namespace dlaunch {
namespace {

using Words = std::vector<std::string>;

JobFile parse(const std::string& text) {
    static const std::vector<DeclaredOption> options = declared_options();
    return parse_job_file(text, "f", options, "/home/me");
}

Words values_of(const Settings& settings, const std::string& name) {
    Words values;
    for (const Setting& setting : settings.at(name)) values.push_back(setting.value);
    return values;
}

TEST_CASE("a job file's strings arrive as TOML defines them") {
    const auto [text, meant] = GENERATE(table<std::string, std::string>({
        {R"("a # b" # c)", "a # b"},
        {R"("a, b] c=d")", "a, b] c=d"},
        {R"("\"a\" \\ \t\n")", "\"a\" \\ \t\n"},
        {R"('C:\new')", R"(C:\new)"},
        {R"("\u00e9\U0001F600")", "\u00e9\U0001F600"},
        {R"("'a'")", "'a'"},
        {R"(" a ")", " a "},
        {R"("")", ""},
        {"\"\"\"\na\n[b]\n\"\"\"", "a\n[b]\n"},
        {"\"\"\"a \\  \r\n  b\"\"\"", "a b"},
        {R"("""say "a"""")", R"(say "a")"},
        {"'''a\\\n'b'''''", "a\\\n'b''"},
        {"+1_000", "1000"},
        {"-1.5e-3#c", "-1.5e-3"},
    }));
    CHECK(values_of(parse("setup = " + text).settings, "setup") == Words{meant});
}

TEST_CASE("every way to write a role in TOML gives the same role") {
    const std::string text =
        GENERATE(as<std::string>{}, "[roles.a]\ncommand = ['x', 'y z']\nnproc-per-node = 2\nenv = ['A=1']\n",
                 "\xef\xbb\xbf[ roles . \"a\" ] # c\r\n\tcommand='x \"y z\"'\r\nnproc_per_node='2'\r\nenv='A=1'",
                 "[roles]\ra.command = [\r'x', # ]\r\r'y z',\r]\ra.'nproc-per-node' = 2\ra.env.A = 1",
                 "roles = {a = {command = ['x', 'y z'], nproc-per-node = 2, env = {A = '1'}}}",
                 "[roles.a.env]\nA = 1\n[roles.a]\ncommand = 'x y\\ z'\nnproc-per-node = 2");
    const JobFile file = parse(text);
    REQUIRE(file.roles.size() == 1);
    const RoleLine& role = file.roles.front();
    CHECK(file.settings.empty());
    CHECK(role.name == "a");
    CHECK(role.program == Words{"x", "y z"});
    CHECK(role.settings.size() == 2);
    CHECK(values_of(role.settings, "nproc-per-node") == Words{"2"});
    CHECK(values_of(role.settings, "env") == Words{"A=1"});
}

TEST_CASE("arrays in a job file become what would be typed") {
    const JobFile file = parse(R"(hosts = ["a:2", "b"]
        include = ["a:0,1", "b"]
        wrap = ["nsys", "it's"]
        setup = ["x", "y"]
        env = []
        command = "~/x %{RANK}")");
    CHECK(values_of(file.settings, "hosts") == Words{"a:2,b"});
    CHECK(values_of(file.settings, "include") == Words{"a:0,1@b"});
    CHECK(values_of(file.settings, "wrap") == Words{R"('nsys' 'it'\''s')"});
    CHECK(values_of(file.settings, "setup") == Words{"x", "y"});
    CHECK_FALSE(file.settings.contains("env"));
    CHECK(file.command == Words{"/home/me/x", "%{RANK}"});
}

TEST_CASE("a mistake in a job file is named with its line") {
    const auto [text, message] = GENERATE(table<std::string, std::string>({
        {"\n\nmax-restart = 1", "f:3: unknown key 'max-restart'; did you mean max-restarts?"},
        {"[roles.a]\nnproc = 1", "f:2: unknown key 'nproc' in role a; did you mean nproc-per-node?"},
        {"[roles.a]\ncomand = 'x'", "did you mean command?"},
        {"--label = true", "did you mean label?"},
        {"[role.a]", "f:1: unknown table 'role'; did you mean [roles.NAME]?"},
        {"[trainer]", "write [roles.trainer]"},
        {"[default]\nlabel = true", "unknown table 'default'"},
        {"[roles]\ncommand = 'x'", "f:2: each role is a table"},
        {"[[roles]]", "no [[arrays of tables]]"},
        {"[roles.a.b]", "the only table in a role is env"},
        {"[roles.a]", "f:1: role a has no command"},
        {"[roles.'a b']", "a role's name has"},
        {"[roles.a-b]\n[roles.A_B]", "f:2: roles a-b and A_B would have the same variables"},
        {"[roles.a]\ncommand = 'x'\nservice = true", "every role is a service"},
        {"[roles.a]\nservice = 'no'", "service takes true or false"},
        {"service = true", "service is for a role"},
        {"[roles.a]\nmax-restarts = 1", "f:2: max-restarts is for the whole job"},
        {"job = 'g'", "--job works only on the command line"},
        {"log-dir = 'a'\nlog_dir = 'b'", "f:2: 'log-dir' is given twice, first on line 1"},
        {"[roles.a]\n[roles.b]\n[roles.a]", "f:3: 'roles.a' is given twice"},
        {"label", "f:1: expected = and a value after 'label'"},
        {"nnodes: 2", "expected = and a value after 'nnodes', not ': 2'"},
        {"nnodes =\n2", "f:1: expected a value"},
        {"hang-timeout = 5m", "'5m' is not a string, a decimal number, true or false; put text in quotes"},
        {"label = True", "'True' is not a string"},
        {"hosts = 'a', 'b'", "expected the end of the line"},
        {"nnodes = 1,000", "expected the end of the line"},
        {"hosts = \u201ca\u201d", "typographic quotes"},
        {"; comment", "a comment begins with #"},
        {"hosts = 'a\nlabel = true", "f:1: this ' is never closed"},
        {"\nhosts = ['a',\n", "f:2: this [ is never closed"},
        {"hosts = ['a'\n'b']", "f:2: expected a comma, or the ] that closes line 1"},
        {"hosts = [['a']]", "expected a string, a number or the ]"},
        {R"(chdir = "C:\data")", R"(\d is not an escape)"},
        {R"(chdir = "\u0000")", "other than NUL"},
        {"a.b.c.d.e.f.g.h.i = 1", "more parts"},
        {"nnodes = [1, 2]", "f:1: nnodes takes one value"},
        {"hosts = []", "is an empty array"},
        {"log-dir = true", "log-dir takes DIR, and is not a switch"},
        {"env = {A = [1]}", "'A' in env must be a variable"},
        {"command = []", "names no program"},
        {"command = '-m x'", "as in module = true"},
        {"command = 'x $HOME'", "has a $, but no shell reads it"},
    }));
    const std::string failure = failure_of([file = text] { return parse(file); });
    CAPTURE(failure);
    CHECK(mentions(failure, message));
}

TEST_CASE("a role wins over the command line, that over the file, and the file over variables") {
    TemporaryFolder folder;
    const std::string path = folder.write("job.toml", R"(hosts = "a"
        nnodes = 1
        tee = 1
        env = ["A=file"]
        [roles.r]
        command = "x"
        nnodes = 3
        env = ["A=role"])");
    const CommandLine line = read_command_line({"--hostfile=h", "--nnodes=2", "-xA=typed"},
                                               {{"DLAUNCH_JOB", path}, {"DLAUNCH_TEE", "2"}, {"DLAUNCH_LABEL", "1"}});
    CHECK_FALSE(line.settings.contains("hosts"));
    CHECK(values_of(line.settings, "nnodes") == Words{"2"});
    const Settings& role = line.roles.at(0).settings;
    CHECK(values_of(role, "nnodes") == Words{"3"});
    CHECK(values_of(role, "tee") == Words{"1"});
    CHECK(values_of(role, "label") == Words{"1"});
    CHECK(values_of(role, "env") == Words{"A=file", "A=typed", "A=role"});
    CHECK(line.warnings == Words{"--nnodes does not hold for role r, which has its own (" + path + ":7: nnodes)"});
}

TEST_CASE("--jo still means --join-timeout") {
    CHECK(values_of(read_command_line({"--jo", "5", "x"}, {}).settings, "join-timeout") == Words{"5"});
}

}  // namespace
}  // namespace dlaunch
