import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

from bench import BUILD, language, report, rivals
from bench.arguments import add_corpus, add_options, choose
from bench.measure import Result, Settings, measure
from bench.publish import publish
from bench.suite import SET_OF, SETS, export, subject_of
from bench.timing import QUICK, USUAL

_KEPT = BUILD / "bench" / "unpublished"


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
    add("--set", dest="sets", choices=SETS, action="append", help="default: every set")
    add("-t", "--threads", type=_thread_counts, default=[1, 2], help="default: 1,2")
    add_options(parser)
    add("-s", "--seconds", type=float, default=3, help="for each model and count (default: 3)")
    add("--quick", action="store_true", help="take three short rounds instead")
    add_corpus(parser)
    add("--profile", action="store_true", help="also give the time of each of Ferrule's steps")
    add("--peer-only", action="store_true", help=f"leave out {', '.join(rivals.RIVALS)}")
    add("--prepare", action="store_true", help="only export the models, and convert them")
    add(
        "--transformers",
        type=Path,
        metavar="FILE",
        help="publish this output of bench.transformers",
    )
    add("--publish", action="store_true", help="rewrite the figures in the manual")
    add("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.publish and (
        arguments.models or arguments.sets or arguments.options or arguments.peer_only
    ):
        parser.error("the manual's figures are for every model and runtime, at the defaults")
    models = [model for model, name in SET_OF.items() if name in (arguments.sets or SETS)]
    arguments.models = choose(parser, models, arguments.models)
    return arguments


def _prepare(arguments: argparse.Namespace, names: list[str]) -> None:
    for model in arguments.models:
        subject = subject_of(model, arguments.corpus)
        for name in set(names) - {"OpenVINO"}:
            with suppress(rivals.CannotRunError):
                rivals.RIVALS[name](subject, 1)


def _measure_or_resume(model: str, threads: int, settings: Settings) -> Result:
    """A publication that fails or is interrupted keeps its good results, until the next build."""
    kept = _KEPT / f"{model}.{threads}"
    if kept.exists() and kept.stat().st_mtime > (BUILD / "libferrule.so").stat().st_mtime:
        result: Result = pickle.loads(kept.read_bytes())
        return result
    result = measure(model, threads, settings)
    if not result.problem:
        _KEPT.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(pickle.dumps(result))
    return result


def _transformers(arguments: argparse.Namespace) -> list[Result]:
    if arguments.transformers:
        text = arguments.transformers.read_text()
    else:
        flags = (f"-t{threads}" for threads in arguments.threads)
        command = [sys.executable, "-m", "bench.transformers", *flags]
        text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        print(text, file=sys.stderr)
    results = language.results_in(text)
    for threads in set(arguments.threads) - {result.threads for result in results}:
        raise SystemExit(f"bench.transformers gave no figures with -t {threads}")
    return results


def main() -> int:
    arguments = _parse()
    options = dict(arguments.options)
    names = [] if arguments.peer_only else rivals.installed()
    seconds, pace = (0, QUICK) if arguments.quick else (arguments.seconds, USUAL)
    settings = Settings(arguments.corpus, options, seconds, pace, arguments.profile, names)
    export(arguments.models)
    if arguments.prepare:
        _prepare(arguments, names)
        return 0

    say = partial(print, flush=True)
    document = os.dup(1)
    if arguments.json:
        os.dup2(2, 1)  # MNN prints too

    setup = report.describe_machine(names) | options
    say("; ".join(f"{key}: {value}" for key, value in setup.items()))
    take = _measure_or_resume if arguments.publish else measure
    tables: list[list[Result]] = []
    for threads in arguments.threads:
        say(f"\n{threads} thread{'s' if threads > 1 else ''}\n{report.HEADER}")
        tables.append([])
        for model in arguments.models:
            tables[-1].append(take(model, threads, settings))
            say(report.format_result(tables[-1][-1]))
        say(report.format_summaries(tables[-1]))

    results = [result for table in tables for result in table]
    if arguments.json:
        summaries = [
            report.summarise(table)
            | {"sets": {name: report.summarise(x) for name, x in report.by_set(table).items()}}
            for table in tables
        ]
        rows = list(map(asdict, results))
        with os.fdopen(document, "w") as file:
            json.dump({"setup": setup, "results": rows, "summaries": summaries}, file, indent=1)
    if any(result.problem for result in results):
        return 1
    if arguments.publish:
        more = _transformers(arguments)
        publish(setup, [[*x, *(y for y in more if y.threads == x[0].threads)] for x in tables])
        shutil.rmtree(_KEPT)
    return 0


if __name__ == "__main__":
    sys.exit(main())
