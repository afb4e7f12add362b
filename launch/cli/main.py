"""The `pronk` command. Each subcommand imports what it needs, so that help and errors are quick."""

import errno
import json
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from ...protocol.config.fields import SETTINGS, parse_setting
from ...protocol.config.settings import Config
from ...protocol.errors import ConfigError, RunError, nearest, printable
from ...protocol.system.machine import require_training_system
from ...protocol.system.signals import Interrupted, StopSignals
from ...protocol.system.trust import allowed_modules
from ..monitoring.display import Display, output_discarded, score
from .flags import Parser, chosen_settings

_ENV_HELP = SETTINGS["env"].metadata["help"]
_ONLY_INFORM = (["train"], ["resume"], ["actors"])  # Their result is not what they print.
_RUN_HELP = "a run folder"
_TRAINING_FLAGS = [name for name in SETTINGS if name != "env"]
_RESUME_FLAGS = (
    "steps", "seconds", "stop_at_return", "checkpoint_seconds", "eval_seconds", "actors", "device",
    "learner_threads", "stall_seconds", "listen", "key_file", "hosts", "cluster",
)  # fmt: skip


def train(parser: Parser, words: list[str]) -> int:
    """Train a policy with a learner and local actors."""
    parser.usage = "pronk train ENV [settings]"
    parser.epilog = "Settings with no default shown take the preset's. --no-X turns a switch off."
    parser.add_argument("env", metavar="ENV", nargs="?", help=_ENV_HELP)
    parser.allow("the run in --init-from")
    parser.settings(_TRAINING_FLAGS, config_file=True)
    config = Config(**chosen_settings(arguments := parser.parse(words)))
    from ..run.run import start_run

    return _status(start_run(config, allow=arguments.allow).signal)


def resume(parser: Parser, words: list[str]) -> int:
    """Continue a run from its newest sound checkpoint."""
    parser.usage = "pronk resume RUN [settings]"
    parser.epilog = "--steps and --seconds are totals for the whole run."
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.allow("the run")
    parser.settings(_RESUME_FLAGS)
    arguments = parser.parse(words)
    from ..run.run import resume_run

    return _status(resume_run(arguments.run, chosen_settings(arguments), arguments.allow).signal)


def actors(parser: Parser, words: list[str]) -> int:
    """Run actors for a learner on another host."""
    from ...actors.pool.pool import Pool, PoolOptions
    from ...protocol.wire.addresses import Address
    from ...protocol.wire.keys import DEFAULT_KEY_FILE, read_key

    parser.add_argument("address", metavar="HOST:PORT", help="where the learner listens")
    parser.add_argument("--actors", default="auto", metavar="N", help="how many to offer (auto)")
    parser.add_argument(
        "--key-file",
        default=DEFAULT_KEY_FILE,
        metavar="FILE",
        help="a copy of the learner's (%(default)s)",
    )
    parser.allow("the learner")
    parser.number("--wait-seconds", float, "wait this long for a learner (50 at first, then 600)")
    arguments = parser.parse(words)
    if (count := parse_setting("actors", arguments.actors)) == 0:
        raise ConfigError("actors is 0, so this pool would do nothing. Set it to 1 or more.")
    options = PoolOptions(
        target=Address.parse(arguments.address),
        key=read_key(arguments.key_file),
        actors=None if count == "auto" else count,
        allow=allowed_modules(arguments.allow),
        wait_seconds=arguments.wait_seconds,
    )
    with Display(), StopSignals() as signals:
        signals.defer()
        Pool(options).run(lambda: signals.received is not None)
    return _status(signals.received)


def evaluate(parser: Parser, words: list[str]) -> int:
    """Score a run's policy on fresh episodes."""
    parser.add_argument("run", metavar="RUN", help=f"{_RUN_HELP}, or a checkpoint")
    parser.number("--episodes", int, "how many to play", 20)
    parser.number("--max-steps", int, "cut an episode after this many steps", 27_000)
    parser.add_argument("--greedy", action="store_true", help="take the most likely actions")
    parser.add_argument("--best", action="store_true", help="use the best policy, not the latest")
    parser.add_argument("--seed", default="0", metavar="N", help="of environments and actions (0)")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record an .mp4 or .gif")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.allow("the run")
    arguments = parser.parse(words)
    seed = parse_setting("seed", arguments.seed)
    import torch

    from ...actors.envs.make import check_stored
    from ...policy.saved import open_policy
    from ...protocol.system.imports import require_importable
    from ...protocol.system.trust import Trust
    from ..playing.evaluate import evaluate

    torch.set_num_threads(1)
    with Display(), StopSignals(), output_discarded():
        checkpoint = open_policy(arguments.run, best=arguments.best, allow=arguments.allow)
        require_importable(checkpoint.settings.code_names, "pronk eval")
        check_stored(checkpoint.settings.environment, Trust.of(arguments.run, arguments.allow))
        result = evaluate(
            checkpoint, episodes=arguments.episodes, max_steps=arguments.max_steps,
            greedy=arguments.greedy, seed=seed, video=arguments.video,
        )  # fmt: skip
    if arguments.json:
        print(json.dumps(result))
        return 0
    print(f"Mean return {score(result['mean_return'])} over {result['episodes']} episodes", end="")
    if interval := result["confidence_interval"]:
        print(f" (95% confidence: {score(interval[0])} to {score(interval[1])}).")
        spread = (score(result[f"{name}_return"]) for name in ("std", "min", "max"))
        print("Standard deviation {}, lowest {}, highest {}".format(*spread), end="")
    print(".")
    if capped := result["capped_episodes"]:
        print(f"{capped} did not end, and were cut at the step cap of {arguments.max_steps:,}.")
    return 0


def check(parser: Parser, words: list[str]) -> int:
    """Try an environment and a network before a long run."""
    parser.usage = "pronk check ENV [settings]"
    parser.add_argument("env", metavar="ENV", nargs="?", help=_ENV_HELP)
    shaping = [
        n for n, s in SETTINGS.items() if s.metadata["section"] in ("environment", "network")
    ]
    parser.settings(["preset", "seed", "device", "stall_seconds", *shaping], config_file=True)
    config = Config(**chosen_settings(parser.parse(words)))
    from .check import check

    with StopSignals():
        return check(config)


def tune(parser: Parser, words: list[str]) -> int:
    """Find the fastest number of actors, or forecast other hardware."""
    parser.usage = "pronk tune ENV [options] [settings]"
    parser.add_argument("env", metavar="ENV", nargs="?", help=_ENV_HELP)
    parser.add_argument("--output", type=Path, metavar="FILE", help="write settings for --config")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.number("--cores", float, "forecast for this many cores")
    parser.number("--link-mbps", float, "forecast for actors behind a link of this many Mbit/s")
    parser.number("--learner-speed", float, "forecast for a learner of this many steps/s")
    parser.settings(_TRAINING_FLAGS, config_file=True)
    arguments = parser.parse(words)
    config = Config(**chosen_settings(arguments))
    from ..run.run import configure_torch

    configure_torch()
    from ..tuning.forecast import Hardware
    from ..tuning.tune import tune_command

    hardware = Hardware(arguments.cores, arguments.link_mbps, arguments.learner_speed)
    with StopSignals():
        tune_command(config, hardware, arguments.output, as_json=arguments.json)
    return 0


def report(parser: Parser, words: list[str]) -> int:
    """Write one HTML page about one or more runs."""
    parser.add_argument("runs", metavar="RUN", nargs="+", help=_RUN_HELP)
    parser.add_argument("--output", type=Path, metavar="FILE", help="the page (RUN/report.html)")
    arguments = parser.parse(words)
    from ..monitoring.report import write_report

    print(f"Wrote {write_report(arguments.runs, arguments.output)}")
    return 0


def export(parser: Parser, words: list[str]) -> int:
    """Save a run's policy as an ONNX model."""
    parser.add_argument("run", metavar="RUN", help=f"{_RUN_HELP}, or a checkpoint")
    parser.add_argument(
        "--onnx", type=Path, metavar="FILE", required=True, help="the file to write"
    )
    parser.add_argument("--best", action="store_true", help="use the best policy, not the latest")
    parser.allow("the run")
    arguments = parser.parse(words)
    from ...policy.saved import open_policy
    from ..playing.export import export_onnx

    with Display():
        checkpoint = open_policy(arguments.run, best=arguments.best, allow=arguments.allow)
        print(printable(export_onnx(checkpoint, arguments.onnx)))
    return 0


COMMANDS: dict[str, Callable[[Parser, list[str]], int]] = {
    "train": train, "resume": resume, "actors": actors, "eval": evaluate, "check": check,
    "tune": tune, "report": report, "export": export,
}  # fmt: skip


def run(words: list[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        if not words or words[0] in ("-h", "--help", "help"):
            print("usage: pronk COMMAND ...    (pronk COMMAND --help says more)\n")
            print("\n".join(f"  {name:8}{command.__doc__}" for name, command in COMMANDS.items()))
            return 0 if words else 2
        if words[0] == "--version":
            print(f"pronk {version('pronk')}")
            return 0
        if (command := COMMANDS.get(words[0])) is None:
            hint = nearest(words[0], COMMANDS)
            raise ConfigError(f"There is no command {words[0]!r}. Did you mean {hint!r}?")
        if command not in (evaluate, report, export):
            require_training_system()
        return command(Parser(prog=f"pronk {words[0]}", description=command.__doc__), words[1:])
    except (ConfigError, RunError) as error:
        print(printable(str(error) if "\n" in str(error) else f"pronk: {error}"), file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except Interrupted as interruption:
        return _status(interruption.number)
    except KeyboardInterrupt:
        return 130


def main() -> NoReturn:
    words, sys.argv[1:] = sys.argv[1:], []  # An environment may read the command line.
    _open_closed_streams()
    status = None
    try:
        status = run(words)
        sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more on its way out.
        if status is None or words[:1] not in _ONLY_INFORM:
            print(f"pronk: Cannot write the output: {error.strerror}.", file=sys.stderr)
            status = status or 1
    sys.exit(status)


def _open_closed_streams() -> None:
    """Or the next file opened would take such a stream's number, and get what is printed."""
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115


def _status(signal: int | None) -> int:
    return 128 + signal if signal else 0
