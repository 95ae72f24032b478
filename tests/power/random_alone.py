"""How many specimens the default number of random inputs catches, with the sweeps off.

Arguments are starts of rule ids, and seeds. With `--sweeps` they stay on.
"""

import sys
from collections import Counter
from dataclasses import replace

from rlspec_properties.runner.planning import Check
from rlspec_properties.runner.settings import Settings, jobs_for
from rlspec_properties.runner.workers.harness import Harness
from tests.specimen import specimens

SPECIMENS = {str(specimen): specimen.adapter for specimen in specimens()}


def missed(chosen, seeds, sweeps):
    """The specimens that escaped, each with the number of seeds on which it did."""
    escaped = Counter()
    for device in {"sim" if each.needs_device else "cpu" for each in chosen}:
        own = {str(each): each for each in chosen if each.needs_device == (device == "sim")}
        checks = [Check(name, specimen.rule) for name, specimen in own.items()]
        settings = Settings.of(device, 0, None)
        with Harness("tests.power.random_alone:SPECIMENS", settings, jobs_for(None)) as harness:
            for seed in seeds:
                quick = {"shrink": False, "first_only": True}
                harness.settings = replace(settings, seed=seed, sweeps=sweeps, **quick)
                results = harness.run(checks)
                escaped.update(r.subject for r in results if r.outcome != own[r.subject].outcome)
    return escaped


if __name__ == "__main__":
    seeds = [int(word) for word in sys.argv[1:] if word.isdigit()] or [0]
    starts = tuple(word for word in sys.argv[1:] if word[0].isalpha()) or ""
    chosen = [each for each in specimens() if each.rule.startswith(starts)]
    escaped = missed(chosen, seeds, "--sweeps" in sys.argv)
    print(*(f"missed {count} times: {name}" for name, count in sorted(escaped.items())), sep="\n")
    share = 1 - escaped.total() / len(chosen) / len(seeds)
    print(f"{share:.1%} of {len(chosen)} specimens caught, over the seeds {seeds}")
