#define CATCH_CONFIG_RUNNER
#include "common/failure.hpp"
#include "common/log.hpp"
#include "tests/unit/catch.hpp"

int main(int argc, char** argv) {
    return dlaunch::run_reporting_failure("dlaunch-unit-tests", [&] { return Catch::Session{}.run(argc, argv); });
}
