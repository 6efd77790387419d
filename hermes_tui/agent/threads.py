"""Blocking work, from asynchronous code."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def to_completion(work: Callable[[], T], on_cancel: Callable[[], None] = lambda: None) -> T:
    """Run in a thread. A cancel takes effect only afterwards, so that we always know whether a write happened."""
    future = asyncio.ensure_future(asyncio.to_thread(work))
    cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            cancelled = True
            on_cancel()
    if cancelled and not future.exception():
        raise asyncio.CancelledError
    return future.result()
