"""Messages typed during a run. The screen adds and withdraws them, and an engine that can steer claims them."""

import threading
from dataclasses import dataclass

from hermes_tui.model.attached import Attachment


@dataclass(eq=False)
class FollowUp:
    text: str
    attachments: tuple[Attachment, ...] = ()
    may_steer: bool = False
    is_claimed: bool = False
    """Handed to Hermes, which has not yet been seen to pass it on."""


class FollowUps:
    """Shared between two threads. What is still pending when the run ends has not reached the model."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.pending: tuple[FollowUp, ...] = ()

    def add(self, *follow_ups: FollowUp) -> None:
        with self._lock:
            self.pending += follow_ups

    def withdraw_last(self) -> FollowUp | None:
        with self._lock:
            last = next((each for each in reversed(self.pending) if not each.is_claimed), None)
            self.pending = tuple(each for each in self.pending if each is not last)
        return last

    def claim(self) -> FollowUp | None:
        with self._lock:
            if found := next((each for each in self.pending if each.may_steer and not each.is_claimed), None):
                found.is_claimed = True
        return found

    def remove(self, follow_up: FollowUp) -> None:
        with self._lock:
            self.pending = tuple(each for each in self.pending if each is not follow_up)
