"""Several agents and several tasks, through real pools."""

import signal

import pytest
import user_envs
from pronk.launch import evaluate, resume, train
from pronk.launch.reporting.report import write_report
from pronk.learner.progress import Progress
from pronk.policy.checkpoint import load_checkpoint
from running import Command, latest, pronk, summary


def test_self_play_grows_stronger_on_a_remote_pool_and_resumes_with_its_snapshots():
    learner = Command(
        "train games:Nim --self-play --steps 1B --batch-steps 512 --actors 0 "
        "--listen 127.0.0.1:0 --key-file key --run-dir run"
    )
    pool = Command(f"actors {learner.address()} --actors 1 --key-file key --allow games")

    def strong():
        play = latest().get("self_play", {})
        return play.get("snapshots", 0) >= 2 and play["win_rate_against_random"] > 0.8

    learner.until(strong, "a strong policy")
    learner.stop(signal.SIGTERM)
    pool.stop(signal.SIGTERM)
    before, met = summary(), Progress.stored(load_checkpoint("run").progress).rating.results
    assert before["best_rating"] > 100 and sum(sum(x) > 0 for x in met.values()) > 1
    after = resume("run", steps=before["steps"] + 1024, actors=1, listen=None)
    assert after["self_play"]["snapshots"] >= before["self_play"]["snapshots"]
    assert evaluate("run", opponent="random", episodes=200, greedy=True)["win_rate"] > 0.7


def test_several_policies_are_deterministic_whatever_the_actors():
    settings = dict(deterministic=True, steps=4096, lstm=True, epochs=1)
    one, two = (train("games:Crowd", actors=n, run_dir=f"run{n}", **settings) for n in (1, 2))
    assert one["weights_sha256"] == two["weights_sha256"] and one["agents"] == two["agents"]
    assert one["agents"].keys() == {"picker", "pointer"} and one["dropped_steps"] == 0


def test_tasks_get_equal_shares_and_resume():
    tasks = ["user_envs:SmallRewards", user_envs.LargeRewards]
    train(tasks, steps=2048, run_dir="run", quiet=True)
    result = resume("run", steps=4096)
    assert [task["steps"] for task in result["tasks"].values()] == [2048, 2048]
    assert "Return in user_envs:LargeRewards" in write_report(["run"], None).read_text()


@pytest.mark.slow
def test_check_and_tune_know_agents_and_a_zero_sum_game_gets_a_hint():
    assert "Add --self-play" in pronk("check games:Nim")
    assert "Best here" in pronk("tune games:Crowd --cores 64")
