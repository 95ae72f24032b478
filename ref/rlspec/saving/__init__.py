"""Saving all that a run needs in order to go on exactly.

`resumable` states the rule, and is the module to read first. The others serve it:

- `holdings` finds every object in an algorithm, and `parts` picks those that are always saved;
- `snapshot` remembers what those objects hold, at the moments that `lifecycle` reports;
- `changes` saves and restores what differs from a snapshot;
- `packing` turns values into data that the default `torch.load` reads;
- `old_formats` opens the states of earlier releases.
"""
