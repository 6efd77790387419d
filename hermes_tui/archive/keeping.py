"""Keeping a profile's history: the switch, copying, and merging what comes from elsewhere."""

from collections.abc import Iterable, Iterator

from hermes_tui.config.profiles import Profile
from hermes_tui.history.incoming import IncomingSession, MergedSession


def merge_sessions(profile: Profile, sessions: Iterable[IncomingSession]) -> Iterator[MergedSession]:
    """Merge each into the kept copy, wholly or not at all. The profile need not have a database.

    An error that a session's `messages` raise is passed on; the sessions before it stay merged.
    """
    raise NotImplementedError
