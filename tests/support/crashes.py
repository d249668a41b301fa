"""Runs commands in processes of their own, and can kill -9 one just before any of its writes takes effect."""

import multiprocessing
import os
import signal

import sqlalchemy as sa

from tests.support.homes import Project

# Forked from a server that has the libraries imported, a process starts in milliseconds.
context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["tests.support.crashes", "tests.support.sql", "tests.support.warm_up"])


def start(project, *arguments, die_at_write=None):
    process = context.Process(target=_run, args=(project.root, dict(os.environ), arguments, die_at_write))
    process.start()
    return process


def finish(process):
    process.join(300)
    assert process.exitcode is not None, "the command hangs"
    return process.exitcode


def killed_at(write, project, *arguments):
    """Whether the command got as far as that write, to the store or to MLflow. If not, it ran to its end."""
    return finish(start(project, *arguments, die_at_write=write)) == -signal.SIGKILL


def _run(root, environment, arguments, die_at_write):
    os.environ.clear()
    os.environ.update(environment)
    writes = 0

    @sa.event.listens_for(sa.Engine, "before_cursor_execute")
    def note_write(connection, cursor, statement, *_):
        if statement.startswith(("INSERT", "UPDATE", "DELETE")):
            connection.info["wrote"] = True

    @sa.event.listens_for(sa.Engine, "commit")
    def die(connection):
        nonlocal writes
        writes += connection.info.pop("wrote", False)
        if writes == die_at_write:
            os.kill(os.getpid(), signal.SIGKILL)

    raise SystemExit(Project(root).run(*arguments).code)
