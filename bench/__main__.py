import argparse
import json
import os
import sys
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path

from bench import report
from bench.measure import Result, Settings, measure
from bench.publish import publish
from bench.rivals import RIVALS
from bench.suite import MODELS


def _option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not KEY=VALUE")
    return key, value


def _thread_counts(text: str) -> list[int]:
    if not all(part.isdecimal() and int(part) for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"'{text}' is not a list of counts, such as 1,2")
    return [int(part) for part in text.split(",")]


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Times Ferrule and other runtimes in turns, with the outputs checked.",
    )
    add = parser.add_argument
    add("models", nargs="*", help="parts of models' file names (default: every model)")
    add("-t", "--threads", type=_thread_counts, default=[1, 2], help="default: 1,2")
    add("-O", dest="options", type=_option, action="append", default=[], metavar="KEY=VALUE")
    add("-s", "--seconds", type=float, default=3, help="for each model and count (default: 3)")
    add("--corpus", default=os.environ.get("FERRULE_CORPUS"), help="default: FERRULE_CORPUS")
    add("--profile", action="store_true", help="also give the time of each of Ferrule's steps")
    add("--peer-only", action="store_true", help=f"leave out {' and '.join(RIVALS)}")
    add("--publish", action="store_true", help="rewrite the figures in the manual")
    add("--json", action="store_true")
    arguments = parser.parse_args()
    if not arguments.corpus or not Path(arguments.corpus, "models").is_dir():
        parser.error("FERRULE_CORPUS or --corpus must name the corpus, a folder with models/ in it")
    for part in arguments.models:
        if not any(part in model for model in MODELS):
            parser.error(f"no model has '{part}' in its name: {', '.join(MODELS)}")
    if arguments.publish and (arguments.models or arguments.options or arguments.peer_only):
        parser.error("the manual's figures are for every model and runtime, at the defaults")
    return arguments


def main() -> int:
    arguments = _parse()
    models = [name for name in MODELS if any(part in name for part in arguments.models or [""])]
    options = dict(arguments.options)
    rivals = [name for name in RIVALS if not arguments.peer_only and find_spec(name.lower())]
    settings = Settings(
        Path(arguments.corpus), options, arguments.seconds, arguments.profile, rivals
    )

    def say(text: str) -> None:
        print(text, file=sys.stderr if arguments.json else sys.stdout, flush=True)

    setup = report.describe_machine(rivals) | options
    say("; ".join(f"{key}: {value}" for key, value in setup.items()))
    tables: list[list[Result]] = []
    for threads in arguments.threads:
        say(f"\n{threads} thread{'s' if threads > 1 else ''}\n{report.HEADER}")
        tables.append([])
        for model in models:
            tables[-1].append(measure(model, threads, settings))
            say(report.format_result(tables[-1][-1]))
        say(report.format_summary(tables[-1]))

    results = [result for table in tables for result in table]
    if arguments.json:
        rows, summaries = list(map(asdict, results)), list(map(report.summarise, tables))
        print(json.dumps({"setup": setup, "results": rows, "summaries": summaries}, indent=1))
    if any(result.problem for result in results):
        return 1
    if arguments.publish:
        publish(setup, tables)
    return 0


if __name__ == "__main__":
    sys.exit(main())
