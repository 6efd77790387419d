"""Recall by meaning, against a scripted endpoint."""

import json
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from hermes_tui.api.recall import meaning_of
from hermes_tui.config.embeddings import EmbeddingModel
from hermes_tui.config.settings import load_settings
from hermes_tui.system import extras
from hermes_tui.system.folders import cache_folder, settings_file
from tests.app.driver import running
from tests.search.asking import delete_session, undo
from tests.support.commands import cli

SUBJECTS = (("invoice", "发票"), ("cat", "猫"), ("train", "火车"))
KEY = "sk-proj-4fT9xQ2mZ7vL1cB8nR5kW3yH6jD0sA"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server, texts = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        server.requests.append((self.path, self.headers["Authorization"]))
        status, body = server.fault(texts) or (200, None)
        if body is None:
            server.texts += texts
            vectors = [[sum(map(text.count, words)) for words in SUBJECTS] + [0.1] * server.padding for text in texts]
            body = {"data": [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)][::-1]}
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def endpoint(history):
    """A text's vector counts the subjects that it names, in either language."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.texts, server.requests, server.padding, server.fault = [], [], 1, lambda texts: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings_file().parent.mkdir(parents=True)
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings_file().write_text(f'[recall]\nembeddings = {{ base_url = "{url}", model = "m", key_env = "E_KEY" }}')
        (history.home / ".env").write_text("E_KEY=endpoint-key-123456")
        history.session("fapiao", "早上好", "早", "发票丢了", "补开一张")
        history.session("mao", "猫不吃饭", "换一种粮")
        history.session("train", "which train is fastest?", "The early one.")
        yield server
        server.shutdown()


def first(*words):
    return [each["id"] for each in cli("recall", *words, "--json").json[:1]]


def embedded(history):
    (path,) = (cache_folder() / "vectors").glob("*.db")
    with closing(sqlite3.connect(path)) as vectors:
        return {root for (root,) in vectors.execute("SELECT root FROM blocks")}


def test_a_question_finds_a_chat_in_another_language(endpoint):
    (found,) = cli("recall", "the lost invoice", "--json").json
    assert (found["id"], found["snippet"]["text"]) == ("fapiao", "发票丢了")
    assert first("my cat", "-id:mao") != ["mao"] == first("my cat")
    assert set(endpoint.requests) == {("/v1/embeddings", "Bearer endpoint-key-123456")}


def test_building_goes_newest_first_resumes_and_sends_nothing_twice(history, endpoint):
    endpoint.fault = lambda texts: (503, {"error": "busy"}) if "猫" in texts[0] else None
    assert "HTTP 503" in cli("index").err
    assert embedded(history) == {"train"}
    endpoint.fault = lambda texts: None
    history.message("train", "user", "and the last train?")
    assert cli("index").status == 0
    assert embedded(history) == {"train", "mao", "fapiao"}
    assert len(endpoint.texts) == len(set(endpoint.texts)) == 5


def test_a_text_that_is_too_long_and_a_changed_model_do_not_stop_it(history, endpoint):
    history.session("long", "an invoice " + "9f86d081 " * 400)
    endpoint.fault = lambda texts: (500, {"error": "too large"}) if max(map(len, texts)) > 300 else None
    assert cli("index").status == 0
    endpoint.padding = 5
    history.session("new", "hello")
    assert cli("index").status == 0
    assert embedded(history) == {"train", "mao", "fapiao", "long", "new"}
    assert first("my cat") == ["mao"]


@pytest.mark.quick_cases("2")
@pytest.mark.parametrize("failures", [1, 2])
def test_a_passing_failure_shortens_no_text(history, endpoint, failures):
    history.session("long", "an invoice " + "and more " * 40 + "the end", "Noted.", "a cat", "Yes.")
    faults = [(500, {})] * failures
    endpoint.fault = lambda texts: faults.pop() if faults and len(texts) > 1 and "the end" in str(texts) else None
    assert cli("index").status == 0
    assert (faults, any("the end" in text for text in endpoint.texts)) == ([], True)


def test_an_address_keeps_its_query(endpoint):
    settings_file().write_text(settings_file().read_text().replace('/v1"', '/v1/embeddings?api-version=2"'))
    assert cli("index").status == 0
    assert {path for path, _key in endpoint.requests} == {"/v1/embeddings?api-version=2"}


@pytest.mark.parametrize(
    "fault",
    [(401, {"error": "endpoint-key-123456 is wrong"}), (307, {}), (200, {"data": []}), (200, {"data": [{}]}), (200, 1)],
    ids=str,
)
def test_without_the_endpoint_recall_is_by_words_and_says_so(endpoint, fault):
    endpoint.fault = lambda texts: fault
    done = cli("recall", "fast trains", "--json")
    assert [each["id"] for each in done.json] == ["train"]
    assert "by words alone" in done.err
    assert "endpoint-key" not in done.err
    assert {path for path, _key in endpoint.requests} == {"/v1/embeddings"}


def test_another_machine_gets_nothing_until_the_user_agrees_and_never_a_secret(history, endpoint, monkeypatch):
    assert not EmbeddingModel("https://localhost.example/v1", "", "", "", "").is_local
    monkeypatch.setattr(EmbeddingModel, "is_local", False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    history.session("keys", "x" * 880 + f" {KEY}", "Log in with Tr0ub4dor-horse then")
    history.message("keys", "tool", '{"password": "Tr0ub4dor-horse", "said": "only a tool"}')
    assert "until you agree" in cli("recall", "my cat").err
    refused = cli("index")
    assert refused.status == 1
    assert "characters of prompts and replies from 4 conversations" in refused.err
    assert endpoint.requests == []
    assert cli("index", "--yes").status == 0
    assert "mao" in cli("recall", f"my cat {KEY}").out
    sent = "".join(endpoint.texts)
    assert "Log in with" in sent
    assert not [secret for secret in (KEY[:12], "Tr0ub4dor", "only a tool") if secret in sent]
    settings_file().write_text(settings_file().read_text().replace("127.0.0.1", "localhost"))
    assert "until you agree" in cli("recall", "my cat").err


@pytest.mark.parametrize("index_lost", [False, True])
def test_vectors_go_with_their_text_also_once_turned_off(history, endpoint, index_lost):
    cli("index")
    settings_file().unlink()
    delete_session(history, "mao")
    if index_lost:
        (cache_folder() / "index.db").unlink()
    cli("index")
    assert embedded(history) == {"train", "fapiao"}


def test_no_vector_outlives_a_conversation_that_the_text_index_never_saw(history, endpoint):
    cli("index")
    history.session("brief", "a cat on a train", "yes")
    with history.archive() as archive:
        archive.refresh()
        assert meaning_of(archive, load_settings().recall.embeddings).update() == 1
    delete_session(history, "brief")
    cli("index")
    assert embedded(history) == {"train", "fapiao", "mao"}


def test_a_kept_conversation_has_vectors_until_it_is_forgotten(history, endpoint):
    assert cli("keep").status == 0
    history.close()
    history.path.unlink()
    assert first("my cat") == ["mao"]
    assert cli("keep", "forget", "mao", "--yes").status == 0
    assert not any((cache_folder() / "vectors").glob("*.db")) or "mao" not in embedded(history)
    assert first("my cat") != ["mao"]


def test_an_undone_turn_is_not_found_by_a_vector_that_is_still_there(history, endpoint, monkeypatch):
    cli("index")
    undo(history, *(key for (key,) in history.sql("SELECT id FROM messages WHERE session_id = 'mao'")))
    monkeypatch.setattr("hermes_tui.api.meaning.Meaning.update", lambda *arguments, **options: 0)
    assert first("my cat") == []


def test_a_missing_extra_is_named(endpoint, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    done = cli("recall", "fast trains")
    assert "train" in done.out
    assert "“embeddings” extra" in done.err and '"numpy>=' in done.err
    done = cli("mcp")
    assert (done.status, done.out) == (1, "")
    assert "“mcp” extra" in done.err and '"mcp>=' in done.err


async def test_the_app_builds_vectors_unasked_and_says_when_the_endpoint_is_down(history, endpoint):
    async with running(history.home, settings=load_settings()) as ui:
        await ui.listing_done()
        await ui.until(lambda: len(endpoint.texts) == 4)
        await ui.idle()
        await ui.press("/", *"lost invoice", "enter")
        await ui.until(lambda: "补开一张" in ui.reader_text())
        endpoint.fault = lambda texts: (503, {})
        await ui.press("/", "ctrl+u", *"fast trains")
        await ui.see("Nothing matches exactly. Recall is by words alone.")


def test_a_description_is_embedded_without_its_typos(endpoint):
    assert first("the Fastets train") == ["train"]
    assert endpoint.texts[-1] == "the fastest train"
