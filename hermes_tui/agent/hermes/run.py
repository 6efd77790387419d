"""One run in Hermes: our prompt's turn, and the sub-agents and turns that follow from it."""

import asyncio
import time

from hermes_tui.agent.events import Host, Notice, RunEnded, Waiting
from hermes_tui.agent.hermes.attaching import attach_pictures
from hermes_tui.agent.hermes.gateway import retry_while_busy
from hermes_tui.agent.hermes.prompt import RecordedPrompt
from hermes_tui.agent.hermes.relay import Relay
from hermes_tui.agent.hermes.session import OpenSession
from hermes_tui.agent.hermes.steering import Steering
from hermes_tui.errors import UserError
from hermes_tui.system.log import handled
from hermes_tui.text.i18n import _

_INTERRUPT_SECONDS = 10
_UNSTARTED_INTERRUPT_SECONDS = 1
_ASK_AGAIN_SECONDS = 0.5
# How long an idle Hermes gets to start a turn that it owes, and one that may come. It looks for news twice a second.
OWED_TURN_SECONDS = 30.0
POSSIBLE_TURN_SECONDS = 2.0


class HermesRun:
    """With no prompt, it follows what Hermes does by itself."""

    def __init__(
        self,
        session: OpenSession,
        host: Host,
        prompt: RecordedPrompt | None,
        make_way: asyncio.Event,
        steering: Steering,
    ) -> None:
        """`make_way` ends the run between two turns, and leaves the work under way to the next run."""
        self._session = session
        self._gateway = session.gateway
        self._work = session.work
        self._host = host
        self._prompt = prompt
        self._make_way = make_way
        self._relay = Relay(session, host, self._is_stored, steering)
        self._submitted = False
        self._is_queued = False

    async def _is_stored(self) -> bool:
        return await self._prompt.is_stored() if self._prompt and self._submitted else True

    async def perform(self) -> RunEnded:
        try:
            if self._prompt:
                await self._answer(self._prompt)
            return await self._see_through()
        except asyncio.CancelledError:
            self._relay.questions.withdraw_all()
            command_since = self._relay.command_since
            ended = await self._interrupt()
            if command_since is not None:
                self._gateway.end_strays(command_since)
            return ended
        finally:
            self._relay.questions.withdraw_all()

    async def _until_free(self) -> None:
        while True:
            working = self._work.in_turn or await self._session.is_working()
            while self._gateway.has_unread:
                await self._relay.step()
            if not (working or self._work.in_turn):
                return
            await self._relay.step()

    async def _submit(self, prompt: RecordedPrompt) -> object:
        await self._until_free()  # A prompt to a busy Hermes would cut short the reply under way.
        if not self._submitted:
            if earlier := await prompt.earlier_pictures():
                self._host.emit(Notice(_("The pictures that Hermes has not seen yet go along with this message.")))
            await attach_pictures(self._session, [*earlier, *prompt.attachments])
        await prompt.record()
        self._submitted, self._relay.ending = True, None
        answer = await self._gateway.call("prompt.submit", session_id=self._session.live_id, text=prompt.text)
        return answer.get("status")

    async def _answer(self, prompt: RecordedPrompt) -> None:
        status = await retry_while_busy(lambda: self._submit(prompt))
        # If Hermes started a turn at the same moment, our text joins that turn or is queued behind it.
        self._is_queued = status == "queued"
        self._relay.expects_our_turn = status not in ("queued", "redirected", "steered")
        while self._relay.ending is None:
            await self._relay.step()
        self._relay.expects_our_turn = self._is_queued

    async def _see_through(self) -> RunEnded:
        """Stay until Hermes has nothing left to do. The last turn decides how the run ended."""
        relay, work = self._relay, self._work
        goals: tuple[str, ...] = ()
        busy_at, seen = time.monotonic(), relay.ending
        while True:
            await self._until_free()
            if self._make_way.is_set() and not (relay.questions.waiting or relay.expects_our_turn):
                return self._ending()
            before, goals = goals, await self._session.subagent_goals() if work.delegated else ()
            if goals != before or (goals and relay.ending is not seen):
                self._host.emit(Waiting(goals))
            if before and not goals:  # Whoever asked has ended.
                relay.questions.withdraw_all()
            if goals or before or relay.questions.waiting or relay.ending is not seen:
                busy_at, seen = time.monotonic(), relay.ending
            if not (goals or relay.questions.waiting) and time.monotonic() - busy_at >= self._grace():
                break
            until = time.monotonic() + _ASK_AGAIN_SECONDS
            while time.monotonic() < until and not work.in_turn:
                await relay.step()
        unreported = work.result_due
        work.delegated = work.result_due = work.may_go_on = False
        if unreported:
            return RunEnded("failed", _("The sub-agents have ended, but Hermes did not take up their result."))
        return self._ending()

    def _grace(self) -> float:
        if self._work.result_due or self._relay.expects_our_turn:
            return OWED_TURN_SECONDS
        return POSSIBLE_TURN_SECONDS if self._work.is_pending else 0

    def _ending(self) -> RunEnded:
        ending = self._relay.ending or RunEnded("delivered")
        return RunEnded("failed", ending.reason) if ending.outcome == "cancelled" else ending  # We did not ask for it.

    async def _interrupt(self) -> RunEnded:
        relay, work, cancelled = self._relay, self._work, RunEnded("cancelled", _("Cancelled."))
        if not (self._submitted or work.is_pending):
            return cancelled
        try:
            # A turn that has not begun is dropped without a word.
            async with asyncio.timeout(_INTERRUPT_SECONDS if work.is_pending else _UNSTARTED_INTERRUPT_SECONDS):
                await self._gateway.call("session.interrupt", session_id=self._session.live_id)
                while work.in_turn or (self._submitted and relay.ending is None):
                    await relay.step()
        except (TimeoutError, UserError, asyncio.CancelledError) as error:
            handled(error)
            await self._gateway.close(gently=False)
            return cancelled
        work.may_go_on = False
        came_too_late = self._submitted and not (work.delegated or self._is_queued)
        return relay.ending if came_too_late and relay.ending and relay.ending.outcome == "delivered" else cancelled
