import os

# `scripts/test --full` builds the release's programs and sets the variable.
collect_ignore = [] if os.environ.get("DLAUNCH_TEST_RELEASE") else ["test_mixed_releases.py"]
