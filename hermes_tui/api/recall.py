"""Finds the conversations closest to a description, or to another conversation."""

import re
import time
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from hermes_tui.api.across import leaving_out
from hermes_tui.api.archive import Archive
from hermes_tui.api.filters import filter_condition, repeated_in
from hermes_tui.api.results import ConversationKey, ListRequest, ResultRow
from hermes_tui.api.search import VerifiedResults, hits_in
from hermes_tui.config.embeddings import DEFAULT_MODEL, model_folder, source_folder
from hermes_tui.config.settings import BY_WORDS_ALONE, EmbeddingSettings
from hermes_tui.errors import CancelCheck, ReportProgress, UserError, never_cancelled, unreported
from hermes_tui.index.catalogue import Condition, among
from hermes_tui.index.recall.by_words import WordScorer
from hermes_tui.index.recall.ranking import Candidate, Ranking
from hermes_tui.index.recall.vocabulary import ExpandedTerm, open_vocabulary
from hermes_tui.index.text.documents import Scope
from hermes_tui.index.text.matching import messages_of
from hermes_tui.model.records import Conversation
from hermes_tui.query.description import Description, QueryTerm
from hermes_tui.query.language import Query
from hermes_tui.query.snippets import Snippet, make_passage, passage_at
from hermes_tui.query.terms import Hit
from hermes_tui.system.extras import require_extra
from hermes_tui.text.i18n import _, ngettext, sentences

if TYPE_CHECKING:
    from hermes_tui.api.meaning import Meaning

CLOSEST = 10
_NAMED_BY_ID = 5.0
_KEYWORDS_OF_A_DESCRIPTION = 3
_SECONDS_FOR_ENDPOINT, _SECONDS_FOR_OWN_MODEL = 3, 0.2
_MESSAGES_FOR_SUBJECT = 120
_CHARACTERS_FOR_SUBJECT = 600


class RecallRequest(NamedTuple):
    description: Description
    limit: int | None = CLOSEST
    source: str = ""
    without: Collection[ConversationKey] = ()
    """Those that are on show already."""
    embeddings: EmbeddingSettings = BY_WORDS_ALONE


class Recalled(VerifiedResults):
    """Each row's snippet is its passage."""

    def __init__(self, description: Description) -> None:
        super().__init__(ListRequest(description.filters))
        self._has_subject = description.has_subject
        self.candidates: dict[ConversationKey, Candidate] = {}
        self.notices: list[str] = []
        """Why recall by meaning played no part, or only some."""
        self.wants_meaning = False
        """Whether a description found little, and meaning could be turned on."""

    def is_weak(self, key: ConversationKey) -> bool:
        """Whether it is only the closest there is, and may have nothing to do with the description."""
        return self._has_subject and self.candidates[key].is_weak

    def marked(self, row: ResultRow) -> ResultRow:
        """Give the row as a person is shown it."""
        return row._replace(heading=f"[{_('weak')}] {row.heading}") if self.is_weak(row.key) else row

    def query_for(self, key: ConversationKey) -> Query:
        """Make an exact query for the words that it was found by, to mark them in the transcript."""
        terms = self.candidates[key].terms
        longer = tuple(term for term in terms if len(term.text) > 1) or terms
        return self.request.query._replace(required=(longer,) if longer else ())

    def hits(self) -> dict[ConversationKey, list[Hit]]:
        """Give each conversation's passage, and its other messages that hold one of those words."""
        return {key: [*self.matches[key].hits, *hits_in([key], self.query_for(key))[key]] for key in self.keys}

    def _snippet(self, archive: Archive, conversation: Conversation) -> Snippet | None:
        """Make the passage from the archive, never from the index. None if the text has gone since it was indexed."""
        key = ConversationKey(archive, conversation.id)
        candidate = self.candidates[key]
        hits, terms = candidate.hits, candidate.terms
        for hit, message, text in messages_of(archive.records, hits):
            if found := make_passage(hit.message_id, text, terms, message):
                return found
            if text and candidate.start is not None:
                return passage_at(hit.message_id, text, candidate.start, message)
        in_title = make_passage(None, conversation.title or "", terms)
        return None if hits else in_title or Snippet(None, archive.preview(conversation), [])


def meaning_of(archive: Archive, settings: EmbeddingSettings) -> "Meaning":
    """Open recall by meaning, or name the extra that it lacks. With an endpoint, that is only NumPy."""
    require_extra("embeddings", only="numpy" if settings.base_url else "")
    from hermes_tui.api.meaning import Meaning

    return Meaning(archive, settings)


def can_offer_meaning(settings: EmbeddingSettings) -> bool:
    """Whether recall by meaning lacks its download."""
    if not settings.enabled or settings.base_url:
        return False
    name = settings.model or DEFAULT_MODEL
    return not (source_folder(name) or model_folder(name).exists())


def _by_words_alone(error: UserError) -> str:
    return sentences(_("Recall is by words alone."), error)


def _without_typos(text: str, terms: Sequence[ExpandedTerm]) -> str:
    """Correct a description, since a model makes little of a misspelt word."""
    corrected = {term.asked.text: term.corrected for term in terms if term.corrected and term.sureness > 0.5}
    return re.sub(r"\w+", lambda word: corrected.get(word[0].lower(), word[0]), text)


def _recall_in(
    archive: Archive, request: RecallRequest, where: Condition, results: Recalled, check_cancelled: CancelCheck
) -> None:
    """Add one profile's closest conversations to the results. `index/recall/` describes the steps."""
    description, most = request.description, request.limit and request.limit + len(request.without)
    # `role:` and `tool:` choose messages where there are words to find.
    filters = description.filters._replace(required=() if description.only_a_time else ((),))
    by_filters = filter_condition(archive, filters, check_cancelled)
    where = by_filters if where == Condition() else where & by_filters
    ranking = Ranking(archive.records, archive.catalogue, description, archive.profile.agent)
    with open_vocabulary(archive.catalogue, check_cancelled) as index:
        terms = index.expand(description.terms)
        found = WordScorer(index, terms, ranking, where).candidates(most)
    if request.embeddings.is_on and description.has_subject:
        check_cancelled()
        text = _without_typos(description.text, terms)
        try:
            found = meaning_of(archive, request.embeddings).fuse(found, text, Scope.of(filters), where, most)
        except UserError as error:
            results.notices = [_by_words_alone(error)]
    found += [Candidate(named[0], _NAMED_BY_ID) for named in archive.catalogue.with_session(description.text, where)]
    by_id = {each.conversation: each for each in (*found, *ranking.by_time_and_place(where, found))}
    scores, hits = {key: each.score for key, each in by_id.items()}, {key: each.hits for key, each in by_id.items()}
    for match in ranking.ranked(scores, hits):
        if (key := ConversationKey(archive, match.id)) not in request.without:
            results.matches[key], results.candidates[key] = match, by_id[match.id]


def recall(
    archives: Sequence[Archive], request: RecallRequest, check_cancelled: CancelCheck = never_cancelled
) -> Recalled:
    """Find the closest conversations in the index and the vectors as they are, and load their rows."""
    started, description, results = time.perf_counter(), request.description, Recalled(request.description)
    for archive, repeated in repeated_in(archives, description.filters).items():
        where = Condition("surface = ?", (request.source,)) if request.source else Condition()
        where = where & ~among(repeated) if repeated else where
        archive.run(partial(_recall_in, archive, request, where, results, check_cancelled))
    results.keys = sorted(results.matches, key=lambda key: results.matches[key].rank, reverse=True)[: request.limit]
    results.keys = [row.key for row in results.load(check_cancelled=check_cancelled) if row.snippet]
    results.found, results.seconds = len(results.keys), time.perf_counter() - started
    keywords = sum(term.is_keyword for term in description.terms) * description.has_subject
    if keywords >= _KEYWORDS_OF_A_DESCRIPTION and not request.without and all(map(results.is_weak, results.keys)):
        results.wants_meaning = can_offer_meaning(request.embeddings)
    return results


def recall_completely(
    archives: Sequence[Archive], request: RecallRequest, progress: ReportProgress = unreported
) -> Recalled:
    """Update the index, give the vectors a moment, and recall. Tries again if the index turns out to be stale."""
    notices = []
    for archive in archives:
        archive.update_index(progress)
    try:
        meanings = [meaning_of(archive, request.embeddings) for archive in archives if request.embeddings.is_on]
        seconds = _SECONDS_FOR_ENDPOINT if request.embeddings.base_url else _SECONDS_FOR_OWN_MODEL
        if left := sum(meaning.update(seconds=seconds / len(meanings)) for meaning in meanings):
            lacking = ngettext(
                "{n} conversation cannot be found by meaning yet.",
                "{n} conversations cannot be found by meaning yet.",
                left,
            )
            notices.append(sentences(lacking, _("Run “hermes-tui index” to finish.")))
    except UserError as error:
        notices.append(_by_words_alone(error))
        request = request._replace(embeddings=BY_WORDS_ALONE)
    results = recall(archives, request)
    if len(results.keys) < len(results.rows):
        for archive in archives:
            archive.update_index(progress)
        results = recall(archives, request)
    results.notices += notices
    return results


def _subject_of(archive: Archive, conversation: Conversation) -> Iterable[str]:
    """Give its title, and the start of what was said in messages from all over it."""
    transcript = archive.transcript(conversation.chain)
    spoken = [entry for entry in transcript.entries if entry.role in ("user", "assistant")]
    sample = spoken[:: 1 + len(spoken) // _MESSAGES_FOR_SUBJECT]
    said = (
        message.text[:_CHARACTERS_FOR_SUBJECT]
        for _entry, message in transcript.messages(sample)
        if message.kind == "message"
    )
    return [*[conversation.title or ""] * 3, *said]


def related(
    key: ConversationKey,
    limit: int | None = CLOSEST,
    check_cancelled: CancelCheck = never_cancelled,
    archives: Sequence[Archive] = (),
) -> Recalled:
    """Find the other conversations on the same subject, from the index as it is. `archives` widens the search."""
    family = key.archive.family(key.id)
    subject = _subject_of(key.archive, family.conversation)

    def distinctive_terms() -> tuple[QueryTerm, ...]:
        with open_vocabulary(key.archive.catalogue, check_cancelled) as index:
            return index.distinctive_terms(subject)

    description = Description("", key.archive.run(distinctive_terms), filters=leaving_out(Query(), [family.root_id]))
    results = recall(archives or [key.archive], RecallRequest(description, limit), check_cancelled)
    # One word in common is chance, unless there is little else to go by.
    least = min(2, len(description.terms) // 3)
    results.keys = [each for each in results.keys if results.candidates[each].terms_held >= least]
    results.found = len(results.keys)
    return results
