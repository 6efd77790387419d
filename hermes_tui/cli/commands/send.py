"""`send` sends a message to a conversation, and prints the reply as it arrives."""

import asyncio
import json
import re
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import ExitStack
from dataclasses import replace

from hermes_tui.agent.attachments import Reference, quoted, read_attachments
from hermes_tui.agent.earlier_turns import regenerating
from hermes_tui.agent.hermes.gateway import with_database
from hermes_tui.agent.input_ids import was_stored
from hermes_tui.agent.inspection import check_attachments, dropped_parts, window_for
from hermes_tui.agent.providers import config_folder
from hermes_tui.agent.request import MAX_INPUT, Request, working_folder
from hermes_tui.agent.sending import Engines, choose_engine
from hermes_tui.api.agents import profile_for_new_chats
from hermes_tui.api.append import large_wal
from hermes_tui.api.archive import Archive
from hermes_tui.cli.options import add_flag, chosen_profile, opened
from hermes_tui.cli.output import print_json, tell
from hermes_tui.cli.terminal import Terminal
from hermes_tui.config.profiles import NoProfile, Profile, active_hermes_profile, named_profile, own_profile
from hermes_tui.config.provider import ProfileConfig
from hermes_tui.config.settings import Settings
from hermes_tui.errors import UsageError, UserError
from hermes_tui.system.log import handled, suppress_and_log
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line, valid_unicode


def _chat(text: str) -> str:
    if not re.fullmatch(r"[\w.-]+:.+", text):
        raise ArgumentTypeError(_("write it as {form}").format(form="SOURCE:ID"))
    return text


def add_arguments(command: ArgumentParser) -> None:
    command.add_argument(
        "words",
        nargs="*",
        metavar="[SESSION] TEXT|-",
        help=_("the conversation, and the message or - to read it from standard input"),
    )
    where = command.add_mutually_exclusive_group()
    add_flag(where, "--new", _("start a conversation"))
    where.add_argument(
        "--chat", type=_chat, metavar="SOURCE:ID", help=_("for bots: keep one conversation going for this chat")
    )
    command.add_argument(
        "--engine",
        choices=("auto", "builtin", "hermes"),
        help=_("who answers: Hermes, or hermes-tui by itself; auto takes Hermes if it is installed"),
    )
    command.add_argument("--model", metavar="NAME", help=_("use this model of the profile's provider"))
    about = _("when the history is too long: summarise it, drop its start, or send it all")
    command.add_argument("--context", choices=("compress", "window", "full"), help=about)
    command.add_argument("--input-id", metavar="ID", help=_("makes a retry safe: the same id is never stored twice"))
    about = _("attach this text file or picture; may be repeated")
    command.add_argument("--attach", action="append", default=[], metavar="FILE", help=about)
    about = _("attach this other conversation; may be repeated")
    command.add_argument("--with", action="append", default=[], dest="references", metavar="SESSION", help=about)
    add_flag(command, "--regenerate", _("send the last prompt again, in a copy; takes no text"))
    add_flag(command, "--fork", _("continue in a copy of the conversation"))
    add_flag(command, "--reset", _("with --chat, end its conversation and start the next"))
    add_flag(command, "--compress", _("summarise the older turns now; takes no text"))
    add_flag(command, "--dry-run", _("print the request; send and store nothing"))
    add_flag(command, "--yes", _("agree to the questions before sending; it never approves a tool"))


def _session_and_text(options: Namespace) -> tuple[str | None, str]:
    words = list(options.words)
    session = None if options.new or options.chat or not words else words.pop(0)
    if options.reset and not options.chat:
        raise UsageError(_("--reset goes with --chat."))
    if options.chat and options.engine == "hermes":
        raise UsageError(_("--chat uses the built-in engine, so that a chat sees nothing of Hermes' memory."))
    if options.regenerate and (session is None or options.compress):
        raise UsageError(_("--regenerate needs a session, and cannot go with --compress."))
    textless = options.compress or options.regenerate or (options.reset and not words)
    if textless and (options.attach or options.references):
        raise UsageError(_("--attach and --with go with a text to send."))
    has_target = session is not None or options.chat or (options.new and not options.compress)
    if (options.compress or options.regenerate) and (words or not has_target):
        flag = "compress" if options.compress else "regenerate"
        raise UsageError(_("Write it as “{command}”.").format(command=f"hermes-tui send SESSION --{flag}"))
    if not (has_target and (words or textless)):
        raise UsageError(_("Give a session (or --new, or --chat) and the text to send."))
    return session, _piped_text() if words == ["-"] else valid_unicode(" ".join(words))


def _piped_text() -> str:
    # Enough to exceed the limit in any encoding and with any line ends, so that no cut text is ever sent.
    data = sys.stdin.buffer.read((MAX_INPUT + 3) * 8) if sys.stdin else b""
    # Windows PowerShell saves redirected text as UTF-16.
    return data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n").removesuffix("\n")


def _profile(options: Namespace, settings: Settings, text: str) -> Profile:
    """Choose the profile to send in. Only Hermes creates its database, so without one a new chat starts in our own."""
    by_hermes = (options.engine or settings.agent.engine) == "hermes"
    if by_hermes and options.new and not (options.chat or options.demo or options.db or options.dry_run):
        profile = active_hermes_profile() if options.profile is None else named_profile(options.profile)
        if profile.kind == "hermes" and not options.read_only:
            Request(text=text).check()
            return with_database(profile, settings.agent)
    try:
        profile = chosen_profile(options)
        if profile.exists or options.profile or options.db or not (options.new or options.chat):
            return profile
    except NoProfile:
        if not (options.new or options.chat):
            raise
    return _if_it_can_send(own_profile(), options, settings)


def _if_it_can_send(profile: Profile, options: Namespace, settings: Settings) -> Profile:
    """Check the provider of a profile that is yet to be created, so that none is made for an unsendable message."""
    if not profile.exists:
        override = settings.provider._replace(model=options.model or settings.provider.model)
        ProfileConfig(config_folder(profile)).provider(override)
    return profile


async def _send(archive: Archive, settings: Settings, request: Request, options: Namespace, terminal: Terminal) -> int:
    engines = Engines(archive, settings)
    engine, _why = choose_engine(archive, settings, options.engine)
    run = asyncio.ensure_future(engines.run(request, engine, terminal))
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        with suppress_and_log(AttributeError, NotImplementedError, RuntimeError):
            asyncio.get_running_loop().add_signal_handler(getattr(signal, name), run.cancel)
    try:
        ended = await run
    finally:
        for command in engines.background_commands:
            tell(one_line(_("This background command ends with Hermes: {command}").format(command=command), 200))
        await engines.close()
    if wal := large_wal(archive):
        tell("\n".join(wal))
    if ended.reason:
        tell(ended.reason if ended.outcome == "delivered" else f"hermes-tui: {ended.reason}")
    return {"delivered": 0, "cancelled": 130}.get(ended.outcome, 1)


def _request(options: Namespace, session: str | None, text: str) -> Request:
    request = Request(
        session=session,
        text=text,
        action="compress" if options.compress else "send",
        source=options.chat.partition(":")[0] if options.chat else "cli",
        model=options.model or "",
        policy=options.context,
        fork=options.fork,
        chat=options.chat,
        reset=options.reset,
    )
    return replace(request, input_id=options.input_id, repeatable=True) if options.input_id else request


def _with_attachments(archive: Archive, settings: Settings, request: Request, options: Namespace) -> Request:
    try:
        attachments = read_attachments(archive, options.attach, working_folder(None))
        found = (family.at(named) for family, named in map(archive.find, options.references))
        if references := [Reference(archive, family.conversation.id) for family in found]:
            attachments += quoted(references, window_for(archive, settings, request))
        return replace(request, attachments=tuple(attachments))
    except UserError as error:  # A repeat needs them no more, and a script may have removed its files.
        if options.dry_run or not (request.repeatable and was_stored(archive, request)):
            raise
        handled(error)
        return request


def run(options: Namespace, settings: Settings) -> int:
    name, text = _session_and_text(options)
    with ExitStack() as stack:
        archive = stack.enter_context(opened(options, _profile(options, settings, text)))
        conversation, carried = None, list[Reference]()
        if archive.profile.is_foreign:
            if name is None or not text:
                raise UsageError(_("Another agent's profile takes no new chats. Give one of its sessions and a text."))
            carried, name = [Reference(archive, archive.find(name)[0].conversation.id, carries_on=True)], None
            target = _if_it_can_send(profile_for_new_chats(archive.profile), options, settings)
            archive = stack.enter_context(opened(options, target))
        if name is not None:
            family, named = archive.find(name)
            # Naming a sub-agent must not send a turn to its parent unnoticed: the engine refuses, or forks it.
            conversation = family.at(named).conversation
        request = _request(options, conversation and conversation.id, text)
        if options.regenerate:
            request = regenerating(archive, request)
        else:
            request = _with_attachments(archive, settings, request, options)
        if carried:
            transcript = quoted(carried, window_for(archive, settings, request))
            request = replace(request, fork=False, attachments=(*transcript, *request.attachments))
        for note in dropped_parts(request.attachments):
            tell(note)
        terminal = Terminal(yes=options.yes, session=conversation and conversation.tip)
        if not options.dry_run:
            return asyncio.run(_send(archive, settings, request, options, terminal))
        request.check()
        check_attachments(archive, settings, request, "builtin")
        print_json(Engines(archive, settings).inspect(request).prepared.body)
        return 0
