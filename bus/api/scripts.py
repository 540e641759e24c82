"""Make a blocking method and an async one from the same function.

The function may block briefly. If it has to wait, it is a `Script`: a generator that yields each
wait, which a thread then sleeps through, or a task awaits.
"""

from collections.abc import Callable, Coroutine, Generator
from contextlib import closing
from contextvars import copy_context
from functools import partial, wraps
from inspect import isgeneratorfunction
from typing import Any, NamedTuple, overload

from bus.api.jobs import current_job
from bus.api.links import Link, P, Procedure, T


class Wait(NamedTuple):
    block: Callable[[], Any]
    ablock: Callable[[], Coroutine[Any, Any, Any]]


Script = Generator[Wait, Any, T]


def wait_for(link: Link, work: Procedure[P, T], /, *a: P.args, **k: P.kwargs) -> Script[T]:
    wait = Wait(partial(link.block, work, *a, **k), partial(link.ablock, work, *a, **k))
    return (yield wait)  # type: ignore[no-any-return]


@overload
def blocking(function: Callable[P, Script[T]]) -> Callable[P, T]: ...
@overload
def blocking(function: Callable[P, T]) -> Callable[P, T]: ...
def blocking(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def method(*a: Any, **k: Any) -> Any:
        with closing(function(*a, **k)) as script:
            step = _resume(script.send, None)
            while isinstance(step, Wait):
                try:
                    resume, value = script.send, step.block()
                except Exception as error:
                    resume, value = script.throw, error
                step = _resume(resume, value)
            return step

    return method if isgeneratorfunction(function) else function


@overload
def awaiting(function: Callable[P, Script[T]]) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def awaiting(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]: ...
def awaiting(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    async def method(*a: Any, **k: Any) -> Any:
        from anyio.to_thread import run_sync

        if not isgeneratorfunction(function):
            return await run_sync(partial(function, *a, **k))
        script, context = function(*a, **k), copy_context()
        step = await run_sync(context.run, _resume, script.send, None)
        while isinstance(step, Wait):
            try:
                resume, value = script.send, await step.ablock()
            except Exception as error:
                resume, value = script.throw, error
            step = await run_sync(context.run, _resume, resume, value)
        current_job.set(context.get(current_job))  # `claim` sets it
        return step

    return method


def _resume(resume: Callable[[Any], Wait], value: object) -> object:
    """Run a script to its next wait. Return that, or else its result."""
    try:
        return resume(value)
    except StopIteration as end:
        return end.value
