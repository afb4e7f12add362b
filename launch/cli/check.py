"""`pronk check`: try an environment and a network, and explain what turns up."""

import dataclasses
import textwrap

from ...actors.probing.probe import Trial
from ...config.resolved import Settings
from ...config.settings import Config
from ...protocol.spaces.spaces import Spaces
from ...system.errors import printable
from ..display.numbers import amount
from ..run import prepare
from ..run.run import configure_torch

_SECONDS = 3.0


def check(asked: Config) -> int:
    """Print the findings. Return 1 if one of them would spoil training, else 0."""
    with prepare.start_probe(asked, _SECONDS, thorough=True) as probe:
        facts = probe.facts(asked.stall_seconds)
        prepare.check_settings(asked, facts, prepare.typed_names(asked))
        trial = probe.trial(_SECONDS + asked.stall_seconds) or Trial(
            problems=[
                f"A step did not return within {asked.stall_seconds:g} s. "
                "If one can take that long, raise stall_seconds."
            ]
        )
    settings, spaces = prepare.complete(asked, facts), facts.spaces
    for index, own in enumerate(spaces.policies):
        if names := [agent.name for agent in spaces.agents if agent.policy == index]:
            print(printable(f"agents       {textwrap.shorten(', '.join(names), 85)}"))
        identity = ", and which agent it is" * bool(own.identity)
        print(printable(f"observation  {own.policy_observation}{identity}"))
        extra = [own.paths[index].partition(".")[2] for index in own.critic_leaves]
        if extra := extra + [f"state(), which is {own.team_state}"] * bool(own.team_state):
            print(printable(f"critic only  {', '.join(extra)}"))
        print(printable(f"action       {own.action}{', with a mask' * own.masked}"))
    print(f"preset       {settings.preset}", flush=True)
    prepare.check_evaluation(asked, facts, None)
    if trial.steps:
        kind = "computing" if prepare.cpu_share(trial) > 0.5 else "waiting, so many actors help"
        print(
            f"simulator    {1e6 * trial.step_seconds:,.0f} µs a step "
            f"({amount(1 / trial.step_seconds)} steps/s in one actor), mostly {kind}"
        )
        print(f"tried        {trial.steps:,} random steps; {trial.episodes:,} episodes ended")
    problems = trial.problems + [
        x for own in spaces.policies for x in _check_network(settings, own)
    ]
    prepare.check_trial(settings, trial)
    notes = prepare.remarks(asked, facts, trial)
    notes = [note for note in notes if note and note not in problems]
    for label, findings in ("note", notes), ("PROBLEM", problems):
        for finding in findings:
            print(f"{label:12} {printable(finding)}")
    print("Fix the problems above before a long run." if problems else "Ready to train.")
    return 1 if problems else 0


def _check_network(settings: Settings, spaces: Spaces) -> list[str]:
    configure_torch()
    import torch

    from ...learner.start import starting_models
    from ...learner.trainer import Trainer
    from ..run.memory import device_that_fits
    from ..tuning.measure import measure_learner

    torch.set_num_threads(1)
    spaces = dataclasses.replace(spaces, agents=(), other_policies=())
    settings = dataclasses.replace(settings, imitate=None, init_from=None)  # SAC would hold still.
    with device_that_fits(settings, spaces) as choice:
        model = starting_models(settings, spaces, None)[0]
        before = [parameter.detach().clone() for parameter in model.encoder.parameters()]
        costs = measure_learner(Trainer(settings, model, choice.device), seconds=0.5)
    print(
        f"network      {settings.network}{f' with memory {settings.memory}' * bool(model.memory)}, "
        f"{amount(sum(p.numel() for p in model.parameters()))} parameters; the update takes "
        f"{1e6 * costs.seconds:,.0f} µs a step "
        f"on {'the GPU' if choice.device.type == 'cuda' else 'one core'}"
    )
    for source in [x for x in model.leaves if x.leaf.image_axes and not model.built_in][:1]:
        given = "from 0 to 1" if source.pixels else "as the environment gives them"
        if source.normaliser is not None:
            given = "standardised one by one. A pretrained network needs raw_pixels = True"
        print(f"pixels       your network gets them {given}")
    if any(model.structure):
        print(printable(f"structure    it {model.structure.described(spaces)}"))
    pairs = zip(before, model.encoder.parameters(), strict=True)
    if before and all(torch.equal(old, new.cpu()) for old, new in pairs):
        return ["An update changed none of the network's weights: its gradient is 0 or not finite."]
    return []
