"""Recall by meaning. Importing this needs the extra."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TypeVar

from hermes_tui.api.archive import Archive
from hermes_tui.config.embeddings import DEFAULT_MODEL, embedding_model, model_folder, source_folder
from hermes_tui.config.known_secrets import secrets_to_mask
from hermes_tui.config.settings import EmbeddingSettings
from hermes_tui.errors import CancelCheck, ReportProgress, UserError, never_cancelled, unreported
from hermes_tui.index.conditions import Condition
from hermes_tui.index.recall.by_meaning import Fusion, scan
from hermes_tui.index.recall.embedder import Embedder, Encoder, quantised, script_number
from hermes_tui.index.recall.local_model import Vectors, local_model
from hermes_tui.index.recall.model_files import download_size, install
from hermes_tui.index.recall.passages import opening_of, passages
from hermes_tui.index.recall.scoring import Candidate
from hermes_tui.index.recall.vector_file import VectorFile
from hermes_tui.index.text.documents import Scope, documents
from hermes_tui.query.description import Description
from hermes_tui.secrets.masker import Masker
from hermes_tui.text.i18n import _

T = TypeVar("T")
_QUESTION_SECONDS = 10
_BUILDING_SECONDS = 120
_FEW_CHAINS = 10
_ALIKE_BY_DEFAULT_MODEL = 0.72


class Meaning:
    """Nothing goes to another machine, not even a question, and no model is downloaded, until `allow` is called."""

    def __init__(self, archive: Archive, settings: EmbeddingSettings) -> None:
        self._archive = archive
        self._model = embedding_model(settings, archive.profile.folder)
        self._secrets = [*secrets_to_mask(archive.profile.folder), self._model.key]
        self.host = self._model.host
        self.runs_here = not self._model.url
        name = self._model.name
        self._identity = [name, self._model.passage_prefix, *([model_folder(name).name] if self.runs_here else [])]

    def _with_file(self, work: Callable[[VectorFile], T]) -> T:

        def run() -> T:
            with closing(VectorFile(self._archive.vectors_path)) as file:
                file.start_afresh_unless("model", self._identity)
                return work(file)

        return self._archive.run(run)

    @property
    def is_allowed(self) -> bool:
        if self.runs_here:
            return model_folder(self._model.name).exists() or source_folder(self._model.name) is not None
        return self._model.is_local or self._with_file(lambda file: file.allows(self.host))

    def allow(self, *, quietly: bool = True) -> None:
        """Download the model, or let text go to its host."""
        if self.runs_here:
            install(self._model.name, quietly=quietly)
        else:
            self._with_file(lambda file: file.allow(self.host))

    def _client(self, seconds: float) -> "closing[Encoder]":
        if not self.is_allowed:
            message = _("Nothing is sent to {host} until you agree to it in “hermes-tui index”.")
            if self.runs_here:
                message = _("{name} is not downloaded until you agree to it in “hermes-tui index”.")
            raise UserError(message.format(host=self.host, name=self._model.name))
        if self.runs_here:
            if not model_folder(self._model.name).exists():
                install(self._model.name)
            return closing(local_model(self._model.name))
        from hermes_tui.index.recall.endpoint import EmbeddingClient  # Its HTTP library is slow to import.

        return closing(EmbeddingClient(self._model, seconds))

    def disclosure(self, progress: ReportProgress = unreported) -> str:
        """What would be downloaded or sent, for the user to agree to."""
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
            characters += sum(
                len(each.text) for each in passages(documents(self._archive.transcript(chain.parts)), str)
            )
        message = _(
            "Recall by meaning sends text to {host}: {characters} characters of prompts and replies from "
            "{count} conversations now, and from then on new messages and what you ask recall. "
            "Keys and passwords are masked where they are recognised. Tool output is not sent."
        )
        count = len({chain.conversation for chain in chains})
        return message.format(host=self.host, characters=f"{characters:,}", count=f"{count:,}")

    def update(
        self,
        progress: ReportProgress = unreported,
        check_cancelled: CancelCheck = never_cancelled,
        seconds: float | None = None,
    ) -> int:
        """Newest first, for about `seconds` or to the end. Returns how many conversations are left."""
        archive, started = self._archive, time.monotonic()

        def run(file: VectorFile, client: Encoder) -> int:
            catalogue, embedder = (
                archive.catalogue,
                Embedder(archive.records, file, self._model, client, self._secrets),
            )
            # Vectors are purged when the text index lets their text go, so it must have had that text.
            unindexed = archive.text_index(wait=False).unindexed()
            for _round in range(2):  # The first may find that the model has changed under its name.
                chains = [chain for chain in file.unfinished(catalogue) if chain.conversation not in unindexed]
                # A moment would only delay the answer, and make no dent in the backlog.
                if seconds is not None and self.runs_here and seconds < 1 and len(chains) > _FEW_CHAINS:
                    return len({*unindexed, *(each.conversation for each in chains)})
                for done, chain in enumerate(chains):
                    progress(done, len(chains))
                    for _block in embedder.update(chain, catalogue, check_cancelled):
                        if seconds is not None and time.monotonic() - started > seconds:
                            return len({*unindexed, *(each.conversation for each in chains[done:])})
            return len({*unindexed})

        with self._client(_BUILDING_SECONDS if seconds is None else _QUESTION_SECONDS) as client:
            return self._with_file(lambda file: run(file, client))

    def question(self, description: Description) -> Vectors:
        text = self._model.query_prefix + opening_of(Masker(self._secrets).text(description.text))
        with self._client(_QUESTION_SECONDS) as client:
            vector: Vectors = client.embed([text])[0]
        return vector

    def fused(
        self, by_words: Sequence[Candidate], description: Description, where: Condition, most: int | None
    ) -> list[Candidate]:
        question, archive = self.question(description), self._archive

        def run(file: VectorFile) -> list[Candidate]:
            file.start_afresh_unless("size", len(quantised(question[None])[0]))
            allowed = {key for (key,) in archive.catalogue.select("id", where)}
            alike_from = _ALIKE_BY_DEFAULT_MODEL if self._model.name == DEFAULT_MODEL else None
            fusion = Fusion(file, archive.text_index(wait=False), Scope.of(description.filters), alike_from)
            return fusion.fused(by_words, scan(file, question), script_number(description.text), allowed, most)

        return self._with_file(run)
