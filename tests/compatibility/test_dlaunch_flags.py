"""Every spelling of an option that dlaunch 0.1.0 took still means what it meant."""

import pytest

from compatibility.dlaunch_effects import EFFECTS, SWITCH
from compatibility.recordings import recorded

OPTIONS = recorded("dlaunch-options.json")


class Given:
    """Runs dlaunch with one option, spelled as a flag or as a variable."""

    def __init__(self, run, spelling):
        self.run, self.spelling = run, spelling

    def start(self, value, *arguments, env=None, **options):
        words, variables = [], {}
        if not self.spelling.startswith("-"):
            variables = {self.spelling: 1 if value is SWITCH else value}
        elif self.spelling.endswith("="):
            words = [f"{self.spelling}{value}"]
        else:
            words = [self.spelling] if value is SWITCH else [self.spelling, value]
        return self.run.start(*words, *arguments, env={**variables, **(env or {})}, **options)

    def __call__(self, value, *arguments, code=0, **options):
        return self.start(value, *arguments, **options).finish(code)


def main_spellings(name):
    option = OPTIONS[name]
    whole = "--" + name.replace("-", "_") + ("=" if option["takes_value"] else "")
    return dict.fromkeys([option["shortest"], whole, *option["letters"], *option["variables"]])


def abbreviations(name):
    prefixes = [f"--{name}"[:length] for length in range(len(OPTIONS[name]["shortest"]), len(name) + 3)]
    return dict.fromkeys([*prefixes, *("--" + prefix[2:].replace("-", "_") for prefix in prefixes)])


@pytest.mark.parametrize(("name", "spelling"), [(name, word) for name in OPTIONS for word in main_spellings(name)])
def test_an_option_has_its_effect(run, name, spelling):
    EFFECTS[name](Given(run, spelling), run)


@pytest.mark.parametrize("name", OPTIONS)
def test_every_abbreviation_names_its_option(run, name):
    """A complaint about the value gives the option's whole name, at far less cost than a job."""
    for spelling in abbreviations(name):
        if name in ("help", "version"):
            EFFECTS[name](Given(run, spelling), run)
        elif OPTIONS[name]["takes_value"]:
            assert f"dlaunch: --{name} needs a value" in run.run(spelling, code=2).err, spelling
        else:
            assert f"dlaunch: --{name} takes " in run.run(f"{spelling}=maybe", "true", code=2).err, spelling


@pytest.mark.parametrize(
    "words", [["-xCOLOUR=red"], ["-x=COLOUR=red"], ["-x", "COLOUR=blue", "-x", "COLOUR=red", "--"]]
)
def test_a_letter_takes_its_value_in_any_form(run, words):
    assert run.run(*words, "printenv", "COLOUR").out == "red\n"


def test_a_flag_beats_dlaunchs_variable_which_beats_torchruns(run):
    both = {"DLAUNCH_ROLE": "second", "PET_ROLE": "third"}
    assert run.run("--role", "overruled", "--role", "first", "printenv", "ROLE_NAME", env=both).out == "first\n"
    assert run.run("printenv", "ROLE_NAME", env=both).out == "second\n"


def test_variables_that_named_no_option_still_name_none(run):
    names = [f"{prefix}_{name.upper().replace('-', '_')}" for name in OPTIONS for prefix in ("DLAUNCH", "PET")]
    unread = set(names) - {variable for option in OPTIONS.values() for variable in option["variables"]}
    job = run.run("echo", "text", env=dict.fromkeys(unread, "nonsense"))
    assert (job.out, job.err) == ("text\n", "")


def test_options_end_at_the_program(run):
    assert (
        run.run("sh", "-c", 'echo "$@"', "sh", "--nnodes", 2, "-l", "--", "--help").out == "--nnodes 2 -l -- --help\n"
    )
