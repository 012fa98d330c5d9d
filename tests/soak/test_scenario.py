"""What the seeds make: the checks rely on both of these."""

from soak.scenario import Action, Mode, Role, make_scenario

SCENARIOS = [make_scenario(seed) for seed in range(2000)]


def test_a_seed_replays_and_the_seeds_cover_every_mode_and_fault():
    assert make_scenario(62) == SCENARIOS[62]
    assert {each.job.mode for each in SCENARIOS if each.job.preload} == set(Mode)
    assert {step.action for each in SCENARIOS for step in each.steps} == set(Action)
    assert any(each.late_host for each in SCENARIOS)
    played_in_ci = SCENARIOS[1:70]
    assert any(each.job.fails_over for each in played_in_ci)
    assert {Action.EVICT, Action.RESUME} <= {step.action for each in played_in_ci for step in each.steps}
    assert {step.role for each in SCENARIOS for step in each.steps} == set(Role)


def test_a_keeper_is_killed_only_where_its_agent_can_end_the_ranks():
    def hosts(scenario, role, *actions):
        return {step.host for step in scenario.steps if step.role == role and step.action in actions}

    beside_a_hit_agent = {
        action
        for each in SCENARIOS
        for action in (Action.KILL, Action.FREEZE)
        if hosts(each, Role.KEEPER, action) & hosts(each, Role.AGENT, Action.KILL, Action.FREEZE)
    }
    assert beside_a_hit_agent == {Action.FREEZE}
