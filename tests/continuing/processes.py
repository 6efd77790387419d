"""Real processes, forked from one that has imported the SDK, so that dozens are affordable."""

import itertools
import multiprocessing
import os
import signal
import sqlite3
import sys

from tests.support.commands import cli

_PRELOADED = [__name__, "tests.continuing.preloaded"]


def _die_at(step):
    """Kill this process as it begins or commits a write, in any file, for the `step`-th time."""
    connect, steps = sqlite3.connect, itertools.count()

    def traced(*arguments, **options):
        is_writing = False

        def trace(statement):
            nonlocal is_writing
            if statement.startswith("BEGIN"):
                is_writing = statement != "BEGIN"
            if is_writing and statement.startswith(("BEGIN", "COMMIT")) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        connection = connect(*arguments, **options)
        connection.set_trace_callback(trace)
        return connection

    sqlite3.connect = traced


def _main(environment, folder, commands, die_at):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    if die_at is not None:
        _die_at(die_at)
    for command in commands:
        if (done := cli(*command)).status:
            sys.exit(done.err)


def start(*commands, die_at=None):
    """One process that runs these command lines in turn."""
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(_PRELOADED)
    process = context.Process(target=_main, args=(dict(os.environ), os.getcwd(), commands, die_at), daemon=True)
    process.start()
    return process


def finish(process):
    process.join(120)
    return process.exitcode
