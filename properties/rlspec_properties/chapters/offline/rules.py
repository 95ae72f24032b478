"""What it takes to make an offline algorithm out of an off-policy one."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st

from rlspec_properties.chapters.offline.driver import FilledAlgorithm, OfflineDriver, expect_columns
from rlspec_properties.chapters.td3.cases import Problem
from rlspec_properties.chapters.td3.departures import IN_CRITIC_STEP, IN_TARGET, IN_UPDATE
from rlspec_properties.chapters.td3.diagnosis import PARTS, expect_weights
from rlspec_properties.chapters.td3.strategies import problems
from rlspec_properties.core.results import Level
from rlspec_properties.core.rows import scribble, select
from rlspec_properties.core.rule import Inputs, rule
from rlspec_properties.core.verdicts import Raised, Violation, after, expect, premise

DATASETS = Inputs(
    st.builds(replace, problems(learning_rate=0.02), capacity=st.sampled_from((32, 2, 4, 7))),
    [
        Problem((1,) * 4, rows, 2, 2, capacity=capacity, horizon=3, seed=rows, learning_rate=0.02)
        for rows, capacity in ((3, 8), (6, 4), (8, 8), (13, 8), (23, 9))
    ],
    share=0.2,
)
NORMALIZED = [
    Problem((1, 1), rows, 2, normalize=True, capacity=8, learning_rate=0.02) for rows in (6, 11)
]


@rule("offline.once", Level.MUST, replace(DATASETS, share=0.05))
def once(subject: OfflineDriver, problem: Problem) -> None:
    """An algorithm that says it preprocesses once does so in `process_buffer`, and in no update.

    Source: Tianshou's draft of `OfflineAlgorithmFromOffPolicyAlgorithm`.
    """
    subject.require_once()
    subject.offered("preprocess_count")
    run = FilledAlgorithm(subject, problem)
    run.process()
    expect(
        "the preprocessing ran another number of times in process",
        1,
        subject.call(run.algorithm.preprocess_count),
    )
    run.train(len(problem.calls))
    expect(
        "the preprocessing ran again, as counted after updates",
        1,
        subject.call(run.algorithm.preprocess_count),
    )


@rule("offline.source-untouched", Level.MUST, DATASETS)
def source_untouched(subject: OfflineDriver, problem: Problem) -> None:
    """The caller's buffer keeps its rows, its write position and its random stream through
    processing, and whatever is then done with the result.

    Source: Tianshou's draft of `OfflineAlgorithmFromOffPolicyAlgorithm`.
    """
    subject.require_once()
    used, spared = FilledAlgorithm(subject, problem), FilledAlgorithm(subject, problem)
    later = replace(problem, rows=2).batch(1)
    used.process()
    scribble(used.read("processed", 4))
    with suppress(Raised):
        used.add("processed", select(later, 0))
    with after("processing the source, and reading and adding to the result"):
        expect_columns("the source's rows", spared.read("source"), used.read("source"), later)
        # An n-step window shows where a buffer takes its newest row to be.
        used.process()
        spared.process()
        expect_weights(1, spared.train(1).calls[0].after, used.train(1).calls[0].after)

    fresh = FilledAlgorithm(subject, problem)
    with after("training on the result"):
        draws = []
        for run in (fresh, used):
            subject.seed_globals(problem.seed)
            draws.append(run.read("source", 16))
            run.add("source", select(later, 1))
        expect_columns("the source's next sample", draws[0], draws[1], later)
        expect_columns(
            "the source, one add later", fresh.read("source"), used.read("source"), later
        )


@rule("offline.rows-aligned", Level.MUST, DATASETS)
def rows_aligned(subject: OfflineDriver, problem: Problem) -> None:
    """The processed buffer has the source's current rows in the same order, whether the source is
    wrapped or part-filled. A row added to it comes last, or is refused with nothing changed; an
    `IndexError` is a crash, and no refusal.

    Source: Tianshou's draft of `OfflineAlgorithmFromOffPolicyAlgorithm`.
    """
    run = FilledAlgorithm(subject, problem)
    with premise():
        expect_columns("the source", run.live, run.read("source"), ["act"])
    run.process()
    # Preprocessing may rewrite any other column. Without it, an episode must not end elsewhere.
    keys = ["act"] if subject.adapter.preprocesses_once else ["act", "terminated", "truncated"]
    expect_columns("the processed rows", run.live, run.read("processed"), keys)

    run.add("source", select(problem.batch(2), 0))
    if subject.adapter.preprocesses_once:
        expect_columns("after an add to the source", run.live, run.read("processed"), keys)
    source = run.read("source")
    run.live = {key: source[key].copy() for key in run.live}
    run.process()
    expect_columns(
        "the processed rows, after the source grew", run.live, run.read("processed"), keys
    )

    row = select(problem.batch(1), 0)
    try:
        run.add("processed", row)
    except Raised as refusal:
        if isinstance(refusal.__cause__, IndexError):
            raise
        expect_columns("after a refused add", run.live, run.read("processed"), ["act"])
    else:
        got = run.read("processed")
        wanted = np.concatenate([run.live["act"], row["act"][None]])
        kept = max(len(got["act"]), len(run.live["act"]))
        expect_columns("after an add", {"act": wanted[-kept:]}, got, ["act"])


@rule("offline.fresh-targets", Level.MUST, DATASETS)
def fresh_targets(subject: OfflineDriver, problem: Problem) -> None:
    """Every update bootstraps from the target networks as they are then. Nothing that depends on a
    network is cached with the data.

    Source: Tianshou's draft of `OfflineAlgorithmFromOffPolicyAlgorithm`, which caches returns.
    """
    run = FilledAlgorithm(subject, problem)
    run.process()
    trace = run.train(len(problem.calls) + 1)
    with premise():
        replace(trace, calls=trace.calls[:1]).critics().expect_match(IN_CRITIC_STEP)
    trace.critics().expect_match(IN_TARGET + IN_CRITIC_STEP)


@rule("offline.equals-off-policy", Level.MUST, DATASETS.and_also(NORMALIZED))
def equals_off_policy(subject: OfflineDriver, problem: Problem) -> None:
    """Training from the processed buffer gives the weights that preprocessing the source at every
    update would give, with n-step windows too. The float64 formula stands for the latter.

    Source: Tianshou's draft of `OfflineAlgorithmFromOffPolicyAlgorithm`.
    """
    run = FilledAlgorithm(subject, problem)
    run.process()
    run.train(len(problem.calls)).whole(problem.calls).expect_match(IN_UPDATE)


@rule("offline.single-init", Level.MUST, Inputs(problems(), share=0.05))
def single_init(subject: OfflineDriver, problem: Problem) -> None:
    """After construction, each parameter of all six networks is registered exactly once, so that
    moving and saving the algorithm reach it.

    Source: a draft of that pattern in which a second `nn.Module.__init__` dropped the critics.
    """
    subject.offered("registered")
    spec = problem.spec(subject.device)
    registered = subject.call(subject.build(spec, problem.capacity).registered)
    for name, network in subject.as_given(spec.weights).items():
        for part, weight in zip(PARTS, network, strict=True):
            times = sum(np.array_equal(weight, candidate) for candidate in registered)
            if times != 1:
                what = f"{name}'s {part} is not registered once"
                raise Violation(what, "1 time", f"{times} times", "not registered once")
