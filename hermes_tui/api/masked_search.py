"""Queries that see only what masking leaves. If a hit could lie in a secret, `sk-a*`, `sk-ab*` would spell it out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from hermes_tui.api.across import leaving_out, only
from hermes_tui.api.activity import ActivityRequest, activity_completely
from hermes_tui.api.filters import prepare_for
from hermes_tui.api.listing import list_conversations
from hermes_tui.api.masking import Masking
from hermes_tui.api.results import ListRequest, ResultRow
from hermes_tui.api.search import Searcher, search
from hermes_tui.index.text.documents import PIECES, Scope
from hermes_tui.model.decode import searched_text
from hermes_tui.model.records import Conversation
from hermes_tui.model.transcript import decode_piece
from hermes_tui.query.language import SUBJECT_FILTERS, Filter, Query
from hermes_tui.query.snippets import make_passage, passage_at
from hermes_tui.query.terms import Hit, Match, Term
from hermes_tui.secrets.named import FUNCTION_WORDS
from hermes_tui.text.fold import fold


def _masked_texts(masking: Masking, hits: Iterable[Hit]) -> Iterator[tuple[Hit, str]]:
    for hit in hits:
        for row in masking.rows([hit.message_id]).values():
            yield hit, searched_text(decode_piece(row, PIECES[hit.piece]))


def _titles(masking: Masking, conversation: Conversation) -> str:
    sessions = masking.archive.records.sessions(conversation.chain + conversation.subagents).values()
    return "\n".join(masking.text(title) for title in (conversation.title, *(s.title for s in sessions)) if title)


def _holds_any(terms: Sequence[Term], text: str) -> bool:
    folded = fold(text)
    return any(term.occurs_in(folded) for term in terms)


def _readable(masking: Masking, query: Query, match: Match) -> Iterator[str]:
    """Yield the masked texts that may hold the query's terms, the cheapest first."""
    for _hit, text in _masked_texts(masking, match.hits[:1]):
        # Such a word is in nearly every conversation, and gives nothing away even as a part of a passphrase.
        yield "\x01".join(FUNCTION_WORDS.intersection(fold(text).split()))
    for conversation in masking.archive.conversations([match.id]):
        masking.learn(conversation)
        yield from (text for _hit, text in _masked_texts(masking, match.hits))
        if Scope.of(query).covers_titles:
            yield _titles(masking, conversation)
        yield from (text for _hit, text in _masked_texts(masking, Searcher(masking.archive).hits(query, [match.id])))


def _still_matches(masking: Masking, query: Query, match: Match) -> bool:
    """Whether a conversation that has the query's terms still has them when it is masked."""
    if match.is_by_id:
        return True
    missing = list(query.required)
    for text in _readable(masking, query, match):
        if not (missing := [group for group in missing if not _holds_any(group, text)]):
            return True
    return False


def _by_terms(masking: Masking, query: Query) -> dict[str, bool]:
    return {match.id: _still_matches(masking, query, match) for match in Searcher(masking.archive).find(query).matches}


def _by_title(masking: Masking, wanted: Filter) -> dict[str, bool]:
    archive, shown = masking.archive, {}
    keys = list_conversations([archive], ListRequest(Query(filters=(wanted,)), everything=True)).keys
    for conversation in archive.conversations([key.id for key in keys]):
        masking.learn(conversation)
        shown[conversation.id] = any(map(fold(_titles(masking, conversation)).__contains__, wanted.values))
    return shown


def shows_subject(masking: Masking, target: str, values: Sequence[str]) -> bool:
    """Whether a call that `ran:` or `touched:` found by one of these values was not found by a secret."""
    whole, masked = fold(target), fold(masking.text(target))
    # A path is also found by the folder that it was resolved in, which its target does not hold.
    return any(value in masked for value in values) or not any(value in whole for value in values)


def _by_subject(masking: Masking, wanted: Filter) -> dict[str, bool]:
    archive, shown = masking.archive, dict[str, bool]()
    items = activity_completely(
        [archive], ActivityRequest(Query(filters=(wanted,)), only_matching=True, with_copies=True)
    )
    for conversation in archive.conversations([*{item.found.key.id for item in items}]):
        masking.learn(conversation)
    for found, entry in items:
        shown[found.key.id] = shown.get(found.key.id) or shows_subject(masking, entry.target, wanted.values)
    return shown


def blind_to_secrets(masking: Masking, query: Query) -> Query:
    """Rewrite a query to match only what it would if the history were masked. The index is brought up to date."""
    prepare_for(masking.archive, query)
    if not masking.on:
        return query
    checks: dict[str, Callable[[Masking, Filter], dict[str, bool]]]
    checks = {"title": _by_title, **dict.fromkeys(SUBJECT_FILTERS, _by_subject)}
    plain = query._replace(excluded=(), filters=tuple(each for each in query.filters if each.key not in checks))
    parts = [
        (each, partial(checks[each.key], masking, each._replace(negated=False))) for each in query.filtered_by(*checks)
    ]
    wanted = [check() for each, check in parts if not each.negated]
    wanted += [_by_terms(masking, plain)] if query.required else []
    left_out = {key for found in wanted for key, is_shown in found.items() if not is_shown}
    unwanted: dict[Filter | Term, dict[str, bool]] = {each: check() for each, check in parts if each.negated}
    unwanted |= {term: _by_terms(masking, Query(required=((term,),))) for term in query.excluded}
    # An exclusion that a secret would trigger is replaced by the conversations that it rightly excludes.
    replaced = [each for each, found in unwanted.items() if not all(found.values())]
    ids = sorted(left_out.union(key for each in replaced for key, is_shown in unwanted[each].items() if is_shown))
    excluded = tuple(term for term in query.excluded if term not in replaced)
    filters = tuple(each for each in query.filters if each not in replaced)
    return leaving_out(Query(query.required, excluded, filters), ids)


def first_matches(masking: Masking, request: ListRequest, most: int) -> Query:
    """Narrow a search to its matches in the masked text, or to the first of them if there are more than `most`."""
    archive, query = masking.archive, request.query
    if not (masking.on and query.required):
        return blind_to_secrets(masking, query)
    prepare_for(archive, query)
    # A secret must not keep a conversation out either, so the excluded words are checked in the masked text too.
    wide = blind_to_secrets(masking, Query(filters=query.filters))._replace(required=query.required)
    unwanted = [Query(((term,),)) for term in query.excluded]
    holding = [{match.id: match for match in Searcher(archive).find(each).matches} for each in unwanted]

    def is_shown(match: Match) -> bool:
        found = ((each, own[match.id]) for each, own in zip(unwanted, holding, strict=True) if match.id in own)
        return not any(_still_matches(masking, *each) for each in found) and _still_matches(masking, wide, match)

    results = search([archive], request._replace(query=wide, limit=None))
    return only(wide, islice((key.id for key in results.keys if is_shown(results.matches[key])), most + 1))


def masked_passage(
    masking: Masking, row: ResultRow, query: Query, hits: Sequence[Hit], start: int | None = None
) -> tuple[int | None, str] | None:
    """Find a message that shows one of the query's terms, and give its id and passage; None if only secrets do.

    A title has no id and needs no passage. `start` is the place in the first hit of a passage found by its meaning.
    """
    masking.learn(row.conversation)

    def every_hit() -> Iterator[Hit]:
        yield from hits
        others = Searcher(masking.archive).hits(query, [row.conversation.id])
        yield from sorted(others, key=lambda hit: hit.merit, reverse=True)

    for hit, text in _masked_texts(masking, every_hit()):
        if found := make_passage(None, text, query.terms):
            return hit.message_id, found.text
        if start is not None:
            return hit.message_id, passage_at(None, text, start).text
    return (None, "") if not query.terms or _holds_any(query.terms, _titles(masking, row.conversation)) else None
