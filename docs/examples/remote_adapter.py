import json
import sys
import weakref
from pathlib import Path
from subprocess import PIPE, Popen
from typing import Any

import numpy as np

from rlspec_properties import BufferAdapter, BufferSpec, Row, Rows

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("remote_server.py"))]


class Client:
    def __init__(self, capacity: int, seed: int) -> None:
        command = [*SERVER, str(capacity), str(seed)]
        self.server: Any = Popen(command, stdin=PIPE, stdout=PIPE, text=True)
        weakref.finalize(self, self.server.communicate)  # closes its input, and waits for it

    def call(self, operation: str, argument: object = None) -> Any:
        print(json.dumps([operation, argument]), file=self.server.stdin, flush=True)
        answer = json.loads(self.server.stdout.readline())
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["result"]


class Adapter(BufferAdapter):
    typed = True  # JSON has no dtypes, so the columns get those of the example

    def __init__(self, spec: BufferSpec) -> None:
        self.client = Client(spec.capacity, spec.seed)
        self.dtypes = {key: np.asarray(value).dtype for key, value in spec.example.items()}

    def __len__(self) -> int:
        return int(self.client.call("len"))

    def add(self, row: Row) -> None:
        cast = {key: np.asarray(row[key]).astype(dtype) for key, dtype in self.dtypes.items()}
        self.client.call("add", {key: value.tolist() for key, value in cast.items()})

    def sample(self, count: int) -> Rows:
        rows = self.client.call("sample", count)
        return {key: np.array([row[key] for row in rows], to) for key, to in self.dtypes.items()}
