"""The report as people read it: each failure as it is found, then a few lines for each subject."""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import groupby
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

from rlspec_properties.core.results import Origin, Outcome, Result
from rlspec_properties.core.rule import Rule
from rlspec_properties.runner.report import Report

STYLES = {
    Outcome.PASS: "green",
    Outcome.FAIL: "red",
    Outcome.VARIANT: "cyan",
    Outcome.KNOWN: "yellow",
    Outcome.UNSUPPORTED: "dim",
    Outcome.ERROR: "magenta",
}
IN_FULL = 3  # kinds of failure under one rule; the rest are named, and the JSON report has all

_bars: list[Progress] = []


def plain(text: str, style: str = "") -> Text:
    """Text from a library or a user, with no markup and no control codes."""
    escaped = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda code: repr(code[0])[1:-1], text)
    return Text(escaped, style)


@contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """Yield a function to call as each check ends. A log gets one line for each subject."""
    console, subjects = Console(stderr=True), set()
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task("", total=total)

    def ended(result: Result) -> None:
        bar.update(task, advance=1, description=plain(f"{result.subject}  {result.rule}").plain)
        if not console.is_terminal and result.subject not in subjects:
            subjects.add(result.subject)
            _write(sys.stderr, plain(f"checking {result.subject}\n").plain)

    _bars[:] = [bar] if console.is_terminal else []
    try:
        with bar if _bars else nullcontext():
            yield ended
    finally:
        _bars.clear()


@contextmanager
def printing() -> Iterator[Console]:
    """A console whose output goes out in one piece, above any progress bar."""
    console = Console(highlight=False, width=None if sys.stdout.isatty() else 100)
    with console.capture() as captured:
        yield console
    for bar in _bars:
        bar.stop()
    _write(sys.stdout, captured.get())
    for bar in _bars:
        bar.start()


def say(line: str, style: str = "") -> None:
    with printing() as console:
        console.print(plain(line, style), soft_wrap=True)


def show_heading(title: str, report: Report) -> None:
    say(title, "bold")
    say(", ".join(f"{name} {version}" for name, version in report.versions.items()), "dim")
    for name, place in report.sources.items():
        say(f"{name} from {place}", "dim")


def show_failures(result: Result, rule: Rule) -> None:
    new = [failure for failure in result.failures if failure.known is None]
    if not (new or result.error or result.stale):
        return
    with printing() as console:
        heading = plain(f"{result.rule}  {result.subject}", "bold")
        console.print(Text.assemble("\n", _label(result), " ", heading))
        if new or result.stale:
            indented(console, plain(rule.requirement, "dim"))
        for number, failure in enumerate(new[:IN_FULL], 1):
            if len(result.failures) > 1:
                indented(console, plain(f"\n{number}. {failure.kind}", "bold"))
            indented(console, plain(failure.message))
        if new[IN_FULL:]:
            indented(console, plain("\nAlso: " + "; ".join(each.kind for each in new[IN_FULL:])))
        if result.error:
            fault = "The adapter is at fault, so this says nothing about the library."
            indented(console, Text.assemble(plain(fault, "dim"), "\n", plain(result.error.message)))
        if result.stale:
            indented(console, plain(result.notice))


def show_summary(report: Report) -> None:
    with printing() as console:
        for subject, results in groupby(report.results, lambda result: result.subject):
            _show_subject(console, subject, list(results))
        console.print()
        for notice in report.notices:
            indented(console, plain(notice), Text("notice", "yellow"))
        judged, skipped = (
            sum(getattr(r, key) for r in report.results) for key in ("judged", "skipped")
        )
        console.print(_tally(report.results) + Text(f"; {judged} judged, {skipped} skipped", "dim"))
    say(_verdict(report), "bold green" if report.exit_code() == 0 else "bold red")


def show_rules(rules: Sequence[Rule], in_full: bool) -> None:
    with printing() as console:
        for rule in rules:
            console.print(Text.assemble((rule.id, "bold"), f" ({rule.level})"))
            indented(console, plain(rule.requirement))
            if in_full:
                indented(console, plain(f"Source: {rule.source}", "dim"))


def indented(console: Console, text: Text, label: Text | None = None) -> None:
    """Wrap by hand: rich's tables pad every line with spaces, which clutters a log."""
    margin = Text("  ") + (label or Text())
    margin.pad_right(17 - len(margin) if label else 0)
    for line in text.wrap(console, max(console.width - len(margin), 20), overflow="fold"):
        whole = margin + line
        whole.rstrip()
        console.print(whole, soft_wrap=True)
        margin = Text(" " * len(margin))


def _write(stream: TextIO, text: str) -> None:
    """The run goes on when the reader of a pipe has gone, since its files are still wanted."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _label(result: Result) -> Text:
    if result.stale:
        return Text("STALE", "bold red")
    if result.outcome is not Outcome.FAIL:
        return Text(result.outcome.upper(), STYLES[result.outcome])
    new = [failure for failure in result.failures if failure.known is None]
    if any(failure.origin is Origin.CRASH for failure in new):
        return Text("FAIL (crash)", "bold red")
    grave = any(map(result.is_grave, new))
    return Text("FAIL (must)", "bold red") if grave else Text("FAIL (should)", "yellow")


def _show_subject(console: Console, subject: str, results: list[Result]) -> None:
    console.print(Text.assemble("\n", plain(subject, "bold"), ": ", _tally(results)))
    unchecked: dict[str, list[str]] = {}
    for result in results:
        if result.outcome is Outcome.UNSUPPORTED:
            unchecked.setdefault(result.remark, []).append(result.rule)
        elif result.thin and not result.stale:
            indented(
                console, plain(f"{result.rule}: {result.message}"), Text("thin pass", "yellow")
            )
        elif result.stale or result.outcome is not Outcome.PASS:
            reasons = dict.fromkeys(each.known for each in result.findings if each.known)
            told = f"{result.rule}: {'; '.join(reasons)}" if reasons else result.rule
            indented(console, plain(told), _label(result))
    for reason, rules in unchecked.items():
        indented(console, plain(f"{', '.join(rules)}: {reason}", "dim"), Text("unsupported", "dim"))
    if variants := dict.fromkeys(each.kind for result in results for each in result.variants):
        indented(console, plain(f"It matches if {' and '.join(variants)}.", "cyan"))


def _tally(results: Sequence[Result]) -> Text:
    counts = Counter(result.outcome for result in results)
    return Text(", ").join(
        Text(f"{counts[each]} {each}", STYLES[each]) for each in Outcome if counts[each]
    )


def _verdict(report: Report) -> str:
    blocking = [result for result in report.results if result.fails_the_run(report.strict)]
    repros = " --json FILE saves a repro script for each." if any(r.repro for r in blocking) else ""
    verdicts = {
        0: "Nothing fails the run.",
        1: f"{len(blocking)} of {report.planned} checks fail the run.{repros}",
        2: report.incomplete or "Nothing was checked.",
        130: f"Interrupted after {len(report.results)} of {report.planned} checks.",
    }
    return verdicts[report.exit_code()]
