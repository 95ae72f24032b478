"""Train TD3+BC from a dataset: python docs/examples/train_from_file.py PATH [UPDATES]"""

import sys

from rlspec import TD3BC, Actor, Critic
from rlspec.datasets import read_dataset

buffer = read_dataset(sys.argv[1], flatten=True)
sizes = buffer.get(0, "obs").size, buffer.get(0, "act").size
bound = float(abs(buffer.get(slice(None), "act")).max())
policy = Actor(*sizes, max_action=bound)
learner = TD3BC(policy=policy, critic=Critic(*sizes), critic2=Critic(*sizes), max_action=bound)
data = learner.process_buffer(buffer)
for update in range(int(sys.argv[2]) if sys.argv[2:] else 10_000):
    stats = learner.update(data, 256)
    if update % 1000 == 0:
        print(update, stats)
