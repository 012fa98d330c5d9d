"""What the seeds make: the checks rely on both of these."""

from soak.scenario import Action, Mode, Role, make_scenario

SCENARIOS = [make_scenario(seed) for seed in range(2000)]


def test_a_seed_replays_and_the_seeds_cover_every_mode_and_fault():
    assert make_scenario(62) == SCENARIOS[62]
    assert {each.job.mode for each in SCENARIOS if each.job.preload} == set(Mode)
    assert {step.action for each in SCENARIOS for step in each.steps} == set(Action)
    assert {step.role for each in SCENARIOS for step in each.steps} == set(Role)


def test_no_host_loses_both_its_agent_and_its_keeper():
    for scenario in SCENARIOS:
        hit = [step for step in scenario.steps if step.action in (Action.KILL, Action.FREEZE)]
        agents, keepers = ({step.host for step in hit if step.role == role} for role in (Role.AGENT, Role.KEEPER))
        assert not agents & keepers, scenario
