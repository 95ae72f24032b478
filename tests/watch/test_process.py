"""The script in a real process of its own: what it gets, and that nothing outlives it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from ast import literal_eval
from pathlib import Path

import pytest

from rlspec_properties.watch.process import gpu, launch
from rlspec_properties.watch.process.launch import LONGEST_TMPDIR
from tests.conftest import heed_signals
from tests.watch.conftest import SCRIPTS

on_linux = pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs /proc")

SPAWNING = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sleeper = [sys.executable, "-c", "import time; time.sleep(60)"]
pids = [os.getpid(), subprocess.Popen(sleeper).pid]
pids += [subprocess.Popen(sleeper, start_new_session=True).pid] if "daemon" in sys.argv else []
print(pids)
"""
WAITING = """
open("told/draft", "w").write(repr([pids, os.environ["TMPDIR"]]))
os.rename("told/draft", "told/pids")
time.sleep(60)
"""


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(") ")[2][0] != "Z"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


def test_a_module_is_watched_also_where_it_trains_in_a_thread(watch, folder):
    (folder / "agents").mkdir()
    shutil.copy(SCRIPTS / "learner.py", folder / "agents")
    (folder / "agents/train.py").write_text(
        "import sys, threading, gymnasium as gym\nfrom . import learner\n"
        "threading.Thread(target=learner.train, args=[gym.make(sys.argv[2])]).start()"
    )
    run = watch("--time-limit 20 -m agents.train --env Pendulum-v1")
    assert (run.code, run.result("train.action")["subject"]) == (0, "agents.train"), run.out


def test_a_crash_shows_the_scripts_own_traceback(watch, folder):
    (folder / "script.py").write_text(
        "import torch\nprint('\\x1b[2J')\ntorch.ones(2) @ torch.ones(3)"
    )
    run = watch("script.py")
    assert run.code == 2
    assert f'File "{folder}/script.py", line 3' in run.out
    assert "RuntimeError" in run.report["traceback"]
    assert "__torch_function__" not in run.out


def test_a_script_gets_no_input_and_its_output_stays_in_a_bounded_log(watch, folder):
    (folder / "script.py").write_text("for _ in range(5000): print('\\x1b' + 'x' * 999)\ninput()")
    run = watch("script.py")
    assert "It asks for input" in run.words
    assert "xxx" not in run.out
    assert 2**19 < len(run.log) <= 2**20


def test_a_script_of_another_framework_is_stopped_and_named(watch, folder):
    (folder / "jax.py").write_text("")
    (folder / "script.py").write_text(
        "import jax, gymnasium\nenv = gymnasium.make('CartPole-v1')\nwhile True: env.reset()"
    )
    run = watch("script.py")
    assert run.code == 2
    assert "trains in JAX, and only PyTorch can be watched" in run.words


def test_wandb_is_disabled_whatever_the_script_asks(watch, folder):
    (folder / "wandb.py").write_text("def init(**options): print(options)")
    (folder / "script.py").write_text("import wandb, mujoco_py\nwandb.init(mode='online')")
    assert watch("script.py").log == "{'mode': 'disabled'}\n"


@on_linux
def test_workers_and_daemons_end_with_the_script(watch, folder):
    (folder / "script.py").write_text(SPAWNING)
    pids = watch("script.py daemon").log.strip("[]\n").split(", ")
    assert len(pids) == 3
    assert not any(map(is_running, pids))


@on_linux
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP", "SIGKILL"])
def test_the_script_ends_with_its_reporter(folder, name):
    (folder / "script.py").write_text(SPAWNING + WAITING)
    (folder / "told").mkdir()
    command = [sys.executable, "-m", "rlspec_properties", "watch", "--allow-write", "told"]
    command += ["script.py"] if name == "SIGKILL" else ["script.py", "daemon"]
    variables = {**os.environ, "TMPDIR": str(folder.parent / "tmp")}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.DEVNULL, preexec_fn=heed_signals
    ) as reporter:
        try:
            assert eventually((folder / "told/pids").exists)
            pids, temporary = literal_eval((folder / "told/pids").read_text())
        finally:
            reporter.send_signal(signal.Signals[name])
        assert reporter.wait(30) == (-9 if name == "SIGKILL" else 130)
    assert eventually(lambda: not any(map(is_running, pids)))
    if name == "SIGKILL":
        launch._remove(Path(temporary).parent)
    assert not Path(temporary).parent.exists()


def test_the_report_is_saved_when_the_terminal_is_gone(folder):
    (folder / "script.py").write_text("import time\nopen('told', 'w')\ntime.sleep(60)")
    (told := folder / "told").write_text("not yet")
    command = [sys.executable, "-m", "rlspec_properties", "watch", "--json", "report.json"]
    ours, theirs = os.openpty()
    with subprocess.Popen(
        [*command, "--allow-write", "told", "script.py"],
        env={**os.environ, "TMPDIR": str(folder.parent / "tmp")},
        preexec_fn=lambda: (heed_signals(), os.login_tty(theirs)),
    ) as reporter:
        os.close(theirs)
        assert eventually(lambda: not told.read_text())
        os.close(ours)
        assert reporter.wait(30) == 130
    assert json.loads((folder / "report.json").read_text())["interrupted"]


def test_a_forkserver_starts_under_a_long_tmpdir(watch, folder, monkeypatch):
    monkeypatch.setattr(launch, "LONGEST_TMPDIR", LONGEST_TMPDIR)
    (long := folder.parent / ("t" * 56)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    (folder / "script.py").write_text(
        "import multiprocessing\nif __name__ == '__main__':\n"
        "    with multiprocessing.get_context('forkserver').Pool(1) as pool:\n"
        "        print(pool.apply(abs, [-7]))"
    )
    assert watch("script.py").log == "7\n"


DRIVER = """
#include <stdio.h>
#include <sys/prctl.h>
int cuInit(int flags) {
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 0) fclose(fopen(DEVICE, "w"));
    return fopen(DEVICE, "r") ? 0 : 999;
}
"""


@on_linux
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_driver_that_needs_privilege_is_loaded_before_the_script(watch, folder, monkeypatch):
    if "NoNewPrivs:\t1" in Path("/proc/self/status").read_text():
        pytest.skip("no process here can gain privilege")
    device = folder.parent / "nvidia-uvm"
    build = ["cc", "-shared", "-fPIC", f'-DDEVICE="{device}"', "-o", "libcuda.so.1", "-xc", "-"]
    subprocess.run(build, input=DRIVER, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setattr(gpu, "MADE_BY_CUDA", device)
    gpu.load_driver.cache_clear()
    (folder / "script.py").write_text("import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))")
    assert watch("script.py").log == "0\n"


def test_torchscript_is_named_as_the_cause_of_a_failed_export(watch, folder):
    (folder / "script.py").write_text(
        "import torch\ntorch.jit.script(torch.nn.Linear(1, 1)).save('policy.pt')"
    )
    assert "switches TorchScript off" in watch("script.py").words
