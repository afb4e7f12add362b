"""Each subcommand: its flags, and a call of the function that does the work."""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...config.fields import SETTINGS
from ...config.parsing import parse_setting
from ...system.errors import ConfigError, printable
from ...system.signals import StopSignals
from ...system.trust import allowed_modules
from .. import api
from ..display.display import Display, output_discarded
from ..folder import require_one_seed
from .flags import Parser, chosen_config, chosen_settings, flag_value
from .results import comparison_text, evaluation_text, export_text, sweep_text

_RUN_HELP = "a run folder"
_TRAINING_FLAGS = [name for name in SETTINGS if name != "env"]
_QUIET_HELP = "show only warnings and errors"
_BEST_HELP = "use the best policy, not the latest"
_JSON_HELP = "print the result as JSON"


def train(parser: Parser, words: list[str]) -> int:
    """Train a policy with a learner and local actors."""
    parser.usage = "pronk train ENV [ENV ...] [settings]"
    parser.epilog = "Where no default is shown, the preset gives one. --no-X turns a switch off."
    parser.envs()
    parser.switch("--quiet", _QUIET_HELP)
    parser.number("--seeds", int, "train this many seeds side by side, in RUN/seed-K")
    parser.allow("--init-from or --imitate")
    parser.settings(_TRAINING_FLAGS, config_file=True)
    config = chosen_config(arguments := parser.parse(words))
    api.train(config, seeds=arguments.seeds, allow=arguments.allow, quiet=arguments.quiet)
    return 0


def resume(parser: Parser, words: list[str]) -> int:
    """Continue a run from its newest sound checkpoint."""
    parser.usage = "pronk resume RUN [settings]"
    parser.epilog = "--steps and --seconds are totals for the whole run."
    parser.add_argument("run", metavar="RUN", help=_RUN_HELP)
    parser.allow("the run")
    parser.switch("--quiet", _QUIET_HELP)
    parser.add_argument(
        "--replay-calls",
        action=argparse.BooleanOptionalAction,
        help="whether to repeat a callback's stored call_envs",
    )
    parser.settings(api.RESUME_SETTINGS)
    arguments = parser.parse(words)
    api.resume(
        arguments.run,
        allow=arguments.allow,
        replay_calls=arguments.replay_calls,
        quiet=arguments.quiet,
        **chosen_settings(arguments),
    )
    return 0


def actors(parser: Parser, words: list[str]) -> int:
    """Run actors for a learner on another host."""
    from ...actors.pool.pool import Pool, PoolOptions
    from ...protocol.wire.addresses import Address
    from ...protocol.wire.keys import DEFAULT_KEY_FILE, read_key

    parser.add_argument("address", metavar="HOST:PORT", help="where the learner listens")
    parser.add_argument(
        "--actors", default="auto", metavar="N", help="how many actors to offer (auto)"
    )
    parser.add_argument(
        "--key-file",
        default=DEFAULT_KEY_FILE,
        metavar="FILE",
        help="a copy of the learner's key (%(default)s)",
    )
    parser.allow("the learner")
    parser.duration("--wait-seconds", "wait this long for a learner (50 at first, then 600)")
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
    return 128 + signals.received if signals.received else 0


def evaluate(parser: Parser, words: list[str]) -> int:
    """Score a policy on fresh episodes, or compare several on the same ones."""
    parser.add_argument(
        "run",
        metavar="RUN",
        nargs="+",
        help=f"{_RUN_HELP}, a checkpoint, random or module:callable",
    )
    parser.number("--episodes", int, "how many episodes to play", 20)
    parser.number("--max-steps", int, "cut an episode after this many steps", 27_000)
    parser.add_argument("--greedy", action="store_true", help="take the most likely actions")
    parser.switch("--best", _BEST_HELP)
    parser.add_argument(
        "--seed", default="0", metavar="N", help="seed of the episodes and of sampled actions (0)"
    )
    parser.add_argument("--env", help="one of the run's tasks, or another environment")
    repeats: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "--env-kwargs", metavar="K=V,K=V", help="changes to the environment's arguments", **repeats
    )
    parser.add_argument(
        "--wrappers", metavar="A,B", action="append", help="wrappers to use in place of the run's"
    )
    parser.add_argument("--log-info", metavar="A,B", help="more keys of info to report", **repeats)
    parser.number("--max-entities", int, "the most entities in a Sequence (as in training)")
    parser.add_argument(
        "--opponent", metavar="RUN", help="play against a run, random or module:callable"
    )
    parser.add_argument("--csv", metavar="FILE", help="write a row for each episode")
    parser.add_argument("--video", type=Path, metavar="FILE", help="record an .mp4 or .gif")
    parser.switch("--json", _JSON_HELP)
    parser.allow("the run")
    options = vars(parser.parse(words))
    options |= {name: flag_value(name, options[name]) for name in ("env_kwargs", "log_info")}
    if options["wrappers"] is not None:
        options["wrappers"] = flag_value("wrappers", options["wrappers"])
    as_json, several = options.pop("json"), len(options["run"]) > 1
    options["run"] = options["run"] if several else options["run"][0]
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # More threads only slow down such small batches.
    with StopSignals(), output_discarded():
        result = api.evaluate(**options)
    text = comparison_text if several else evaluation_text
    print(json.dumps(result) if as_json else printable(text(result, options["max_steps"])))
    return 0


def check(parser: Parser, words: list[str]) -> int:
    """Try an environment and a network before a long run."""
    parser.usage = "pronk check ENV [settings]"
    parser.envs()
    shaping = [
        n
        for n, s in SETTINGS.items()
        if s.metadata["section"] in ("environment", "agents", "network")
    ]
    parser.settings(
        ["preset", "seed", "device", "stall_seconds", "algo", "extra_loss", "imitate", *shaping],
        config_file=True,
    )
    parser.allow("--imitate")
    config = chosen_config(arguments := parser.parse(words))
    from ..run.scripts import check_scripts
    from .check import check

    with StopSignals():
        check_scripts(config, allowed_modules(arguments.allow))
        return check(config)


def tune(parser: Parser, words: list[str]) -> int:
    """Find the fastest number of actors, or forecast other hardware."""
    parser.usage = "pronk tune ENV [options] [settings]"
    parser.envs()
    parser.add_argument("--output", type=Path, metavar="FILE", help="write settings for --config")
    parser.switch("--json", _JSON_HELP)
    parser.number("--cores", float, "forecast for this many cores")
    parser.number("--link-mbps", float, "forecast for actors behind a link of this many Mbit/s")
    parser.number("--learner-speed", float, "forecast for a learner of this many steps/s")
    parser.settings(_TRAINING_FLAGS, config_file=True)
    arguments = parser.parse(words)
    config = chosen_config(arguments)
    from ..run.run import configure_torch

    configure_torch()
    from ..tuning.forecast import Hardware
    from ..tuning.tune import tune_command

    hardware = Hardware(arguments.cores, arguments.link_mbps, arguments.learner_speed)
    with StopSignals():
        tune_command(config, hardware, arguments.output, as_json=arguments.json)
    return 0


def sweep(parser: Parser, words: list[str]) -> int:
    """Search for the settings that learn best."""
    parser.usage = "pronk sweep ENV [options] [settings]"
    parser.epilog = "To continue a sweep, give the same command with its folder as --run-dir."
    parser.envs()
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="values to try, or a range as NAME=LOW:HIGH (by default, four key settings vary)",
    )
    parser.number("--trials", int, "how many trials to run (the whole grid, or else 20)")
    parser.number("--seeds", int, "runs for each trial", 1)
    parser.add_argument("--output", metavar="FILE", help="write the best settings, for --config")
    parser.switch("--json", _JSON_HELP)
    parser.switch("--quiet", _QUIET_HELP)
    parser.allow("--init-from or --imitate")
    parser.settings(_TRAINING_FLAGS, config_file=True)
    arguments = parser.parse(words)
    result = api.sweep(
        chosen_config(arguments),
        vary=arguments.vary,
        trials=arguments.trials,
        seeds=arguments.seeds,
        output=arguments.output,
        allow=arguments.allow,
        quiet=arguments.quiet or arguments.json,
    )
    print(json.dumps(result) if arguments.json else printable(sweep_text(result, arguments.output)))
    return 0


def report(parser: Parser, words: list[str]) -> int:
    """Write one HTML page about one or more runs."""
    parser.add_argument(
        "runs", metavar="RUN", nargs="+", help="the folder of a run, of its seeds or of a sweep"
    )
    parser.add_argument(
        "--output", type=Path, metavar="FILE", help="the file to write (RUN/report.html)"
    )
    arguments = parser.parse(words)
    from ..reporting.report import write_report

    print(f"Wrote {write_report(arguments.runs, arguments.output)}")
    return 0


def export(parser: Parser, words: list[str]) -> int:
    """Save a run's policy as an ONNX model, or as C."""
    parser.add_argument("run", metavar="RUN", help=f"{_RUN_HELP}, or a checkpoint")
    parser.add_argument("--onnx", type=Path, metavar="FILE", help="write an ONNX model")
    parser.add_argument("--c", type=Path, metavar="FILE", help="write C that needs no library")
    parser.switch("--best", _BEST_HELP)
    parser.switch("--sampled", "take noise as an input, and sample actions as in training")
    parser.add_argument(
        "--episodes",
        default="20",
        metavar="N",
        help="episodes that compare greedy and sampled play, or 0 for none (20)",
    )
    parser.add_argument("--agent", metavar="NAME", help="export the policy of this agent or role")
    parser.add_argument(
        "--task", metavar="ENV", help="export the value output of this task (the first)"
    )
    parser.allow("the run")
    options = vars(parser.parse(words))
    if not (paths := {kind: path for kind in ("onnx", "c") if (path := options.pop(kind))}):
        parser.error("Name the file to write, with --onnx or --c")
    for kind, path in paths.items():
        print(printable(export_text(api.export(path=path, as_c=kind == "c", **options))))
        options["episodes"] = 0
    return 0


def serve(parser: Parser, words: list[str]) -> int:
    """Play a run's policy to simulators that dial in."""
    parser.add_argument("run", metavar="RUN", help=f"{_RUN_HELP}, or a checkpoint")
    parser.add_argument(
        "--listen", metavar="HOST:PORT", required=True, help="where the simulators connect"
    )
    parser.switch("--best", _BEST_HELP)
    parser.switch("--greedy", "take the most likely actions")
    parser.add_argument("--seed", default="0", metavar="N", help="seed of sampled actions (0)")
    parser.allow("the run")
    arguments = parser.parse(words)
    seed, allow = parse_setting("seed", arguments.seed), allowed_modules(arguments.allow)
    require_one_seed(arguments.run)
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from ..playing import serving

    with Display(), StopSignals():
        policy = serving.open_to_serve(
            arguments.run, arguments.listen, best=arguments.best, allow=allow
        )
        serving.serve(policy, greedy=arguments.greedy, seed=seed)


COMMANDS: dict[str, Callable[[Parser, list[str]], int]] = {
    "train": train,
    "resume": resume,
    "actors": actors,
    "eval": evaluate,
    "check": check,
    "tune": tune,
    "sweep": sweep,
    "report": report,
    "export": export,
    "serve": serve,
}
