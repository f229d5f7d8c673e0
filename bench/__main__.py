import argparse
import json
import sys
from dataclasses import asdict
from importlib.util import find_spec

from bench import report
from bench.arguments import add_corpus, add_options, choose
from bench.measure import Result, Settings, measure
from bench.publish import publish
from bench.rivals import RIVALS
from bench.suite import MODELS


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
    add_options(parser)
    add("-s", "--seconds", type=float, default=3, help="for each model and count (default: 3)")
    add_corpus(parser)
    add("--profile", action="store_true", help="also give the time of each of Ferrule's steps")
    add("--peer-only", action="store_true", help=f"leave out {' and '.join(RIVALS)}")
    add("--publish", action="store_true", help="rewrite the figures in the manual")
    add("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.publish and (arguments.models or arguments.options or arguments.peer_only):
        parser.error("the manual's figures are for every model and runtime, at the defaults")
    arguments.models = choose(parser, MODELS, arguments.models)
    return arguments


def main() -> int:
    arguments = _parse()
    options = dict(arguments.options)
    rivals = [name for name in RIVALS if not arguments.peer_only and find_spec(name.lower())]
    settings = Settings(arguments.corpus, options, arguments.seconds, arguments.profile, rivals)

    def say(text: str) -> None:
        print(text, file=sys.stderr if arguments.json else sys.stdout, flush=True)

    setup = report.describe_machine(rivals) | options
    say("; ".join(f"{key}: {value}" for key, value in setup.items()))
    tables: list[list[Result]] = []
    for threads in arguments.threads:
        say(f"\n{threads} thread{'s' if threads > 1 else ''}\n{report.HEADER}")
        tables.append([])
        for model in arguments.models:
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
