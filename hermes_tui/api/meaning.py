"""Recall by meaning: the user's consent, building the vectors, and asking them. Importing this needs the extra."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TypeVar

from hermes_tui.api.archive import Archive
from hermes_tui.config.embeddings import DEFAULT_MODEL, embedding_model, model_folder, source_folder
from hermes_tui.config.known_secrets import secrets_to_mask
from hermes_tui.config.settings import EmbeddingSettings
from hermes_tui.errors import CancelCheck, ReportProgress, UserError, never_cancelled, unreported
from hermes_tui.index.catalogue import Chain, Condition
from hermes_tui.index.recall.by_meaning import Fusion, Vectors, quantised, script_number
from hermes_tui.index.recall.local_model import local_model
from hermes_tui.index.recall.model_files import download_size, install
from hermes_tui.index.recall.ranking import Candidate
from hermes_tui.index.recall.vector_file import BLOCK_SIZE, Embedded, EmbeddingInput, VectorFile, opening_of, passages
from hermes_tui.index.text.documents import Scope, documents
from hermes_tui.secrets.masker import Masker
from hermes_tui.text.i18n import _

T = TypeVar("T")
_Embed = Callable[[Sequence[str]], Vectors]
_QUESTION_SECONDS, _BUILDING_SECONDS = 10, 120
_TEXTS_PER_REQUEST = 10
"""The most that some hosted services take."""
_FEW_CHAINS = 10
_BUSY_SECONDS, _REST_SECONDS = 0.0005, 0.02
_ALIKE_BY_DEFAULT_MODEL = 0.72


def _giving_way(items: Iterable[T], check_cancelled: CancelCheck) -> Iterator[T]:
    """Pass items on, but rest whenever another thread is at work. Python runs only one at a time."""
    others = time.process_time() - time.thread_time()
    for item in items:
        check_cancelled()
        before, others = others, time.process_time() - time.thread_time()
        if others - before > _BUSY_SECONDS:
            time.sleep(_REST_SECONDS)
        yield item


class Meaning:
    """Nothing goes to another machine, not even a question, and no model is downloaded, until `allow` is called."""

    def __init__(self, archive: Archive, settings: EmbeddingSettings) -> None:
        self._archive = archive
        self._model = model = embedding_model(settings, archive.profile.folder)
        self._secrets = [*secrets_to_mask(archive.profile.folder), model.key]
        self.runs_here = not model.url
        self._identity = [
            model.name,
            model.passage_prefix,
            *([model_folder(model.name).name] if self.runs_here else []),
        ]

    def _with_file(self, work: Callable[[VectorFile], T]) -> T:
        def run() -> T:
            with closing(VectorFile(self._archive.vectors_path)) as file:
                file.start_afresh_unless("model", self._identity)
                return work(file)

        return self._archive.run(run)

    @property
    def is_allowed(self) -> bool:
        model = self._model
        if self.runs_here:
            return model_folder(model.name).exists() or source_folder(model.name) is not None
        return model.is_local or self._with_file(lambda file: file.setting("allowed") == model.host)

    def allow(self, *, quietly: bool = True) -> None:
        """Download the model, or let text go to its host."""
        if self.runs_here:
            install(self._model.name, quietly=quietly)
        else:
            self._with_file(lambda file: file.change_setting("allowed", self._model.host))

    def disclosure(self, progress: ReportProgress = unreported) -> str:
        """Say what would be downloaded or sent, for the user to agree to."""
        if self.runs_here:
            message = _(
                "Recall by meaning finds a conversation from other words, or another language. It needs the model "
                "{name}: one download of {size} MB from the Hugging Face hub. It runs on this machine, and none of "
                "your history is sent anywhere."
            )
            return message.format(name=self._model.name, size=f"{download_size(self._model.name) / 1e6:,.0f}")
        chains, characters = self._with_file(lambda file: file.unfinished(self._archive.catalogue)), 0
        for done, chain in enumerate(chains):
            progress(done, len(chains))
            own = passages(documents(self._archive.transcript(chain.parts)), str)
            characters += sum(len(each.text) for each in own)
        message = _(
            "Recall by meaning sends text to {host}: {characters} characters of prompts and replies from "
            "{count} conversations now, and from then on new messages and what you ask recall. "
            "Keys and passwords are masked where they are recognised. Tool output is not sent."
        )
        count = len({chain.conversation for chain in chains})
        return message.format(host=self._model.host, characters=f"{characters:,}", count=f"{count:,}")

    @contextmanager
    def _embedding(self, seconds: float) -> Iterator[_Embed]:
        """Give the function that turns texts into vectors, or refuse if the user has not agreed."""
        model = self._model
        if not self.is_allowed:
            message = _("Nothing is sent to {host} until you agree to it in “hermes-tui index”.")
            if self.runs_here:
                message = _("{name} is not downloaded until you agree to it in “hermes-tui index”.")
            raise UserError(message.format(host=model.host, name=model.name))
        if self.runs_here:
            if not model_folder(model.name).exists():
                install(model.name)
            yield lambda texts: local_model(model.name).embed(texts)
        else:
            from hermes_tui.index.recall.endpoint import EmbeddingClient  # Its HTTP library is slow to import.

            with closing(EmbeddingClient(model, seconds)) as client:
                yield client.embed

    def update(
        self,
        progress: ReportProgress = unreported,
        check_cancelled: CancelCheck = never_cancelled,
        seconds: float | None = None,
    ) -> int:
        """Embed what lacks vectors, newest first, for about `seconds`. Returns how many conversations are left."""
        archive, deadline = self._archive, time.monotonic() + (seconds or float("inf"))

        def run(file: VectorFile) -> int:
            # Vectors are purged when the text index lets their text go, so it must have had that text.
            unindexed = archive.text_index(wait=False).unindexed()
            for _round in range(2):  # The first may find that the model has changed under its name.
                chains = [chain for chain in file.unfinished(archive.catalogue) if chain.conversation not in unindexed]
                # A moment would only delay the answer, and make no dent in the backlog.
                is_hopeless = seconds and seconds < 1 and self.runs_here and len(chains) > _FEW_CHAINS
                for done, chain in enumerate(chains):
                    progress(done, len(chains))
                    blocks = self._embed_chain(file, chain, embed, check_cancelled)
                    if is_hopeless or any(time.monotonic() > deadline for _block in blocks):
                        return len({*unindexed, *(each.conversation for each in chains[done:])})
                if not chains:
                    break
            return len(unindexed)

        with self._embedding(_BUILDING_SECONDS if seconds is None else _QUESTION_SECONDS) as embed:
            return self._with_file(run)

    def _masked_passages(self, chain: Chain, check_cancelled: CancelCheck) -> list[EmbeddingInput]:
        records, masker = self._archive.records, Masker(self._secrets)
        transcript = records.transcript(chain.parts)
        # A key that a tool printed by name may stand bare in a reply, so all is read once beforehand.
        for batch in records.batches(transcript.entries, lambda entry: [entry.id]):
            for row in _giving_way(records.rows([entry.id for entry in batch]).values(), check_cancelled):
                masker.learn_rows([row])
        return passages(_giving_way(documents(transcript), check_cancelled), masker.text)

    def _embed_chain(
        self, file: VectorFile, chain: Chain, embed: _Embed, check_cancelled: CancelCheck
    ) -> Iterator[None]:
        """Write a chain's vectors, and yield after each block. A passage that has its vector is not sent again."""
        stored, wanted = file.blocks_of(chain.root), self._masked_passages(chain, check_cancelled)
        known = {each.places: each for block in stored.values() for each in block}
        starts = range(0, len(wanted), BLOCK_SIZE)
        for number, start in enumerate(starts):
            own = wanted[start : start + BLOCK_SIZE]
            new = [each for each in own if each.places not in known]
            for at in range(0, len(new), _TEXTS_PER_REQUEST):
                check_cancelled()
                batch = new[at : at + _TEXTS_PER_REQUEST]
                vectors = quantised(embed([self._model.passage_prefix + each.text for each in batch]))
                for (places, text), vector in zip(batch, vectors, strict=True):
                    known[places] = Embedded(places, script_number(text), vector)
            if (block := [known[each.places] for each in own]) == stored.get(number):
                continue
            # It may have been deleted, and its vectors purged, while the endpoint was at work.
            current = self._archive.catalogue.chains("number = ? AND signature > ''", chain.number)
            if [each.revision for each in current] != [chain.revision]:
                return
            if new and file.start_afresh_unless("size", len(known[new[-1].places].vector)):
                return
            file.write_block(chain.root, chain.conversation, number, block)
            yield
        file.finish(chain, len(starts))

    def fuse(
        self, by_words: Sequence[Candidate], text: str, scope: Scope, where: Condition, most: int | None
    ) -> list[Candidate]:
        """Add closeness in meaning to what the words found."""
        text, catalogue = Masker(self._secrets).text(text), self._archive.catalogue
        with self._embedding(_QUESTION_SECONDS) as embed:
            question = embed([self._model.query_prefix + opening_of(text)])

        def run(file: VectorFile) -> list[Candidate]:
            file.start_afresh_unless("size", len(quantised(question)[0]))
            allowed = {key for (key,) in catalogue.select("id", where)}
            alike_from = _ALIKE_BY_DEFAULT_MODEL if self._model.name == DEFAULT_MODEL else None
            fusion = Fusion(file, catalogue, scope, alike_from)
            return fusion.fuse(by_words, question[0], script_number(text), allowed, most)

        return self._with_file(run)
