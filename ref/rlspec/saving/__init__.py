"""Saving all that a run needs in order to go on exactly.

`resumable` states the rule. `holdings` finds what an algorithm holds, `snapshot` remembers it,
`changes` saves and restores what differs from a snapshot, and `packing` turns values into data that
the default `torch.load` reads. `old_formats` opens the states of earlier releases.
"""
