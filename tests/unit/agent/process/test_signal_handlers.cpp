#include <unistd.h>

#include <csignal>

#include "agent/process/signal_handlers.hpp"
#include "tests/unit/catch.hpp"

using namespace dlaunch;

TEST_CASE("a script may trap a signal that it names, or if it runs text from elsewhere") {
    const auto file_may_trap = [](const std::string& name) { return name != "plain.sh"; };
    for (const char* script : {"trap '\n  save\n' USR1", "trap '\n  save\n' 15 10", "trap save 10", "SIGNAL=sigusr1",
                               "trap 'echo # saved' USR1", "source traps.sh", "true && . traps.sh", "eval \"$TRAPS\"",
                               ". traps.sh && conda activate x", ". plain.sh; . traps.sh"}) {
        CAPTURE(script);
        CHECK(may_trap(script, SIGUSR1, file_may_trap));
    }
    for (const char* script :
         {"# trap save USR1", "train # source of USR1", "trap save USR2", "trap 'sleep 10' EXIT",
          "train --name \"a\" --epochs 10", "cd .", "source plain.sh", "source \"$VENV/bin/activate\"",
          "eval \"$(conda shell.bash hook)\"", ". $(conda info --base)/etc/profile.d/conda.sh"}) {
        CAPTURE(script);
        CHECK_FALSE(may_trap(script, SIGUSR1, file_may_trap));
    }
}

TEST_CASE("after one script that cannot be read in time, no other is read") {
    CHECK(ScriptReader{1min}.confirms([] { return true; }));
    ScriptReader reader{20ms};
    CHECK_FALSE(reader.confirms([] { return ::pause() != 0; }));
    CHECK_FALSE(reader.confirms([] { return true; }));
}
