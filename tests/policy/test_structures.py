"""Networks that fit tables of things, graphs, grids, ids and texts."""

from pathlib import Path

import gymnasium as gym
import knowing_envs
import numpy as np
import onnxruntime
import pytest
import shaped_envs
import subtle_envs
import torch
from gymnasium import spaces
from parts import Rig, in_one_process, saved
from pronk.actors.envs.describe import describe_space
from pronk.launch import ConfigError, evaluate, export_onnx, train
from pronk.launch.cli.main import run
from pronk.launch.playing.export import write_model
from pronk.learner.budget import Budget
from pronk.learner.start import starting_models
from pronk.policy import Policy, load_policy
from pronk.policy.checkpoint import load_checkpoint
from pronk.policy.networks.graphs import MessagePassing
from pronk.policy.networks.words import word_hashes
from pronk.protocol.spaces.spaces import Spaces
from pronk.protocol.spaces.structure import structure_of
from pronk.protocol.spaces.texts import as_bytes, holds_words
from torch.testing import assert_close

STRUCTURED = dict(network="structured", hidden=(16,))
EVERYTHING = "shaped_envs:Sampled"


def box(*shape, dtype=np.float32):
    return spaces.Box(0, 1, shape, dtype)


@pytest.mark.parametrize(
    ("observation", "options", "said"),
    [
        (box(4), 4, ""),
        (dict(at=box(2), goal=box(2)), 3, ""),
        (spaces.Discrete(500), 6, ""),
        (box(84, 84, 3, dtype=np.uint8), 6, ""),
        (spaces.Discrete(5000), 2, "embeds observation"),
        (box(7, 7, 3, dtype=np.uint8), 7, "convolves observation"),
        (spaces.MultiBinary((9, 9)), 81, "convolves observation"),
        (dict(a=box(9), b=box(9), c=box(2)), 9, "scores the rows of a, b (a guess"),
        (box(6, 3), 7, "scores the rows of observation (a guess"),
        (spaces.Sequence(box(2)), 2, "pools the rows of observation"),
        (dict(job=spaces.Text(9)), 2, "reads the words of job"),
    ],
)
def test_the_structure_follows_from_the_spaces(observation, options, said):
    observation = spaces.Dict(observation) if isinstance(observation, dict) else observation
    action = describe_space(spaces.Discrete(options), "action")
    both = Spaces(describe_space(observation, "observation"), action)
    found = structure_of(both, (), wanted=True).described(both)
    assert found.startswith(said) and bool(found) == bool(said)


def opinionated(env, **settings):
    model = Rig(env, choose_from="observation", **STRUCTURED | settings).with_opinions().model
    return Policy(model)


@pytest.mark.parametrize("attention", [False, True])
def test_things_are_scored_alike_in_any_order_and_number(attention):
    policy, rng = opinionated("shaped_envs:Jobs", attention=attention), np.random.default_rng(0)
    jobs, order = rng.random((30, 2), np.float32), rng.permutation(30)
    chances = policy.probabilities(jobs, mask=np.ones(30))
    assert chances.std() > 1e-4
    assert_close(policy.probabilities(jobs[order], mask=np.ones(30)), chances[order])
    assert_close(policy.probabilities(jobs, mask=np.arange(40) < 30)[:30], chances)


def test_nodes_are_scored_alike_in_any_order():
    policy, graph = opinionated("shaped_envs:Guards"), shaped_envs.Guards().reset(seed=0)[0]
    order, mask = np.random.default_rng(0).permutation(len(graph.nodes)), np.ones(len(graph.nodes))
    renamed = graph._replace(edge_links=order.argsort()[graph.edge_links][::-1])
    chances = policy.probabilities(graph, mask=mask)
    assert chances.std() > 1e-5
    assert_close(policy.probabilities(renamed, mask=mask), chances[order], atol=1e-6, rtol=1e-4)


def test_message_passing_is_its_definition():
    torch.manual_seed(0)
    layer, nodes = MessagePassing(8, 3), torch.randn(2, 3, 8)
    edges = torch.tensor([[[0, 1, 0.5, 1], [2, 1, -1, 1]], [[1, 0, 2, 1], [0, 0, 0, 0]]])
    for hidden, own, found in zip(nodes, edges, layer(nodes, edges), strict=True):
        for ends, update, norm in zip(layer.ends, layer.updates, layer.norms, strict=True):
            sums = torch.zeros(3, 2, 16)
            for edge in own[own[:, -1] > 0]:
                a, b = edge[:2].long()
                message = ends(hidden[a])[:16] + ends(hidden[b])[16:] + layer.edges(edge[2:3])
                sums[a, 0] += message.relu()
                sums[b, 1] += message.relu()
            hidden = norm(hidden + update(sums.flatten(1)) / 4)
        assert_close(found, hidden, atol=1e-5, rtol=1e-4)


def words(text):
    leaf = describe_space(spaces.Text(40), "observation")
    hashes = word_hashes(torch.tensor(as_bytes(leaf, [text], "text")).long())[0]
    return hashes[hashes > 0].tolist()


def test_a_word_has_one_hash_wherever_it_stands_in_any_script():
    rng = np.random.default_rng(0)
    known = ["on", "no", "tar", "rat", "ключ", "κλειδί", "左", "右", "12", "21", ","]
    hashes = {word: words(word) for word in known}
    assert len({x for (x,) in hashes.values()}) == len(known) and words("") == []
    for _ in range(50):
        chosen = rng.choice(known, 4)
        assert words(rng.choice([" ", "  ", "\n"]).join(chosen)) == [hashes[x][0] for x in chosen]
    assert words("左右,on") == words("左 右 , on")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        dict(memory="lstm", memory_reads="rewards", attention=True),
        dict(memory="gru", critic_only="prices,order", optimiser="muon"),
    ],
)
def test_the_learner_agrees_with_the_actor_and_the_export_with_the_policy(settings):
    rig = Rig(EVERYTHING, env_kwargs={"kind": "all"}, **STRUCTURED | settings).with_opinions()
    for leaf in rig.model.leaves:
        leaf.observe = lambda _: None
    algorithm, batch = rig.trainer().algorithm, rig.batch()
    unrolls = algorithm.prepare(batch, Budget(), torch.default_generator)
    assert_close(algorithm.predict(unrolls).log_probs, batch.rows.log_probs, atol=1e-4, rtol=1e-4)
    for minibatch in algorithm.minibatches(unrolls):
        expected = batch.rows.log_probs.flatten()[minibatch.steps]
        assert_close(minibatch.log_probs, expected, atol=1e-4, rtol=1e-4)
    if settings:
        assert "observation.net.edges.links" in write_model(rig.checkpoint(), Path("m"))["inputs"]


@pytest.mark.parametrize("kind", ["choice", "number"])
def test_sac_trains_on_every_structure(kind):
    asked = dict(algo="sac", samples_per_step=1, steps=256, env_kwargs={"kind": kind})
    learner = in_one_process(EVERYTHING, **asked)
    assert learner.settings.network == "structured" and learner.take_averages()["grad_norm"] > 0


def test_a_vector_environment_may_hold_graphs_and_texts():
    rig = Rig(lambda num_envs: gym.vector.SyncVectorEnv([shaped_envs.Sampled] * num_envs))
    assert rig.with_opinions().model.structure.texts


def test_a_policy_for_few_jobs_plays_and_trains_on_with_many(capsys):
    train("shaped_envs:Jobs", steps="20k", run_dir="run", deterministic=True)
    assert "The network scores the rows of observation." in capsys.readouterr().out
    many = dict(env_kwargs={"most": 30}, episodes=50)
    ours, best = evaluate(["run", shaped_envs.jobs_rule], greedy=True, **many)["policies"]
    assert ours["mean_return"] > 1.1 * best["mean_return"]
    rig = Rig("shaped_envs:Jobs", **vars_of("run"), env_kwargs={"most": 30})
    model = starting_models(rig.settings, rig.spaces, load_checkpoint("run"))[0]
    assert_close(model.state_dict(), load_checkpoint("run").model)
    export_onnx("run", "jobs.onnx", episodes=0)
    jobs = np.float32([[[0.9, 0.1], [0.1, 0.9], [0.5, 0.5]]])
    feed = dict(observation=jobs, present=np.ones((1, 3), bool), mask=np.arange(12)[None] < 3)
    assert onnxruntime.InferenceSession("jobs.onnx").run(["action"], feed)[0] == 1


class MaskedJobs(gym.ObservationWrapper):
    action_masks = None

    def __init__(self, most=12):
        super().__init__(jobs := shaped_envs.Jobs(most))
        mask = spaces.MultiBinary(most)
        self.observation_space = spaces.Dict(action_mask=mask, jobs=jobs.observation_space)

    def get_wrapper_attr(self, name):
        raise AttributeError(name)

    def observation(self, jobs):
        return dict(action_mask=self.env.action_masks(), jobs=jobs)


def test_the_mask_may_be_in_the_observation_of_a_policy_that_plays_with_more():
    run = saved(learner := in_one_process(f"{__name__}:MaskedJobs", steps=1024))
    assert learner.settings.choose_from == ("jobs",)
    assert evaluate(run, env_kwargs={"most": 30}, episodes=2)["mean_return"] < -20


class Moves(shaped_envs.Jobs):
    """Four things beside five moves, of which the last is not legal at the start."""

    def __init__(self):
        super().__init__(5)

    def action_masks(self):
        return np.arange(5) < 4

    def reset(self, *, seed=None, options=None):
        self.jobs = np.ones((4, 2), np.float32)
        return self.jobs, {}

    def step(self, action):
        return self.jobs, float(action == 2), True, False, {}


def test_a_wrong_guess_still_learns():
    learner = in_one_process(f"{__name__}:Moves", steps=6000)
    assert not learner.settings.choose_from and learner.progress.mean_return > 0.7


def test_only_words_are_taken_for_a_text():
    def taken(start):
        leaf = describe_space(box(32, dtype=np.uint8), "observation")
        return holds_words(leaf, np.frombuffer(start.ljust(32, b"\0"), np.uint8))

    assert taken(b"go to the red ball") and not (taken(b"ddd") or taken(b"d" * 20) or taken(b""))


def test_ids_and_links_are_never_rounded_to_bf16(monkeypatch):
    monkeypatch.setattr("pronk.learner.device.precision.has_native_bf16", lambda _: True)
    space = spaces.Dict(camera=box(40, 40, 3, dtype=np.uint8), room=spaces.Discrete(5000))
    rig = Rig(lambda: knowing_envs.Sampled(space), **STRUCTURED)
    assert rig.model.convolutional and not rig.trainer().algorithm.passes.encoding.bf16


def vars_of(run):
    settings = load_checkpoint(run).settings
    return {x: getattr(settings, x) for x in ("network", "hidden", "activation", "choose_from")}


@pytest.mark.parametrize(
    ("env", "steps", "least"), [("Errands", 30_000, 7), ("Guards", 12_000, -10.5)]
)
def test_the_defaults_learn_from_words_and_from_a_graph(env, steps, least):
    assert in_one_process(f"shaped_envs:{env}", steps=steps).progress.mean_return > least


def test_a_memory_learns_from_its_last_action_and_reward_and_a_program_must_give_that():
    asked = dict(lstm=True, memory_reads="rewards", steps=30_000)
    run = saved(in_one_process("subtle_envs:HiddenArm", **asked))
    assert evaluate(run, greedy=True)["mean_return"] > 9
    policy, env, total = load_policy(run), subtle_envs.HiddenArm(), 0
    for seed in range(10):
        (seen, _), reward, over = env.reset(seed=seed), None, False
        policy.reset()
        while not over:
            seen, reward, over, *_ = env.step(policy.act(seen, reward=reward, greedy=True))
            total += reward
    assert total >= 90
    with pytest.raises(ConfigError, match="reward="):
        policy.act(seen)


def test_a_new_key_changes_nothing_in_a_structured_network():
    old = spaces.Dict(grid=box(5, 5, 2), rows=box(3, 2), speed=box(1))
    new = spaces.Dict(old.spaces | dict(order=spaces.Text(5), wind=box(2)), seed=0)
    source, rig = (
        Rig(lambda x=x: knowing_envs.Sampled(x), memory="lstm", **STRUCTURED) for x in (old, new)
    )
    checkpoint, seen = source.with_opinions().checkpoint(), new.sample()
    after = Policy(starting_models(rig.settings, rig.spaces, checkpoint)[0])
    assert_close(after.probabilities(seen), Policy(source.model).probabilities(seen))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("Jobs --choose-from jobs", "Name some of these: observation"),
        ("Errands --choose-from order", "cannot pick from"),
        ("Jobs --algo sac", "picks among things"),
        ("Guards --max-entities 20 --env-kwargs most=40", "Raise --max-entities"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(words, said, capsys):
    assert run(["train", *f"shaped_envs:{words} --steps 1k".split()]) == 2
    assert said in capsys.readouterr().err
