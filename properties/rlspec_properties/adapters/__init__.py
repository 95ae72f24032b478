"""One package for each library. Only these import a checked library.

A library's subjects are the `SUBJECTS` of its package and of every module in it, in alphabetical
order. So `ways`, the last, replaces each buffer's adapter with one that can also save.
"""

# For each target: the modules that it needs, and the distributions that install them.
LIBRARIES: dict[str, dict[str, str]] = {
    "ref": {},
    "tianshou": {"tianshou": "tianshou"},
    "torchrl": {"torchrl": "torchrl", "tensordict": "tensordict"},
    "sb3": {"stable_baselines3": "stable-baselines3"},
    "cpprb": {"cpprb": "cpprb"},
    "d3rlpy": {"d3rlpy": "d3rlpy"},
}
