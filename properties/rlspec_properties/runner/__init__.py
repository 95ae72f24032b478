"""Running rules and reporting their results.

`planning` lists the checks of a run, `workers` hands each to `checking`, and `preconditions` gives
each failure to the rule that is about it. `known` marks what is expected, and `reporting` tells the
rest. `session` joins these steps for a command, and `on_demand` for pytest.
"""
