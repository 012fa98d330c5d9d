"""A rank for --preload: once forked from the template, it becomes rank.pl."""

import os
import sys

program = os.path.join(os.path.dirname(__file__), "rank.pl")
os.execv(program, [program, *sys.argv[1:]])
