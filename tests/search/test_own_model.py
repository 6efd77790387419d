"""Recall by meaning with a model in our own process."""

import json
import os
import socket

import numpy as np
import pytest
from safetensors.numpy import save_file

from hermes_tui.config.settings import default_model_folder
from hermes_tui.index.recall import model_files
from hermes_tui.index.recall.local_model import Pieces, local_model
from hermes_tui.system.folders import settings_file
from tests.support.commands import cli

WORDS = ["[UNK]", "cat", "kitten", "train", "railway", "invoice"]
SIZE = 32


def write_tiny_model(folder):
    """A BERT of one layer, to which a cat is a kitten and a train is a railway. Gives its weights."""
    chance = np.random.default_rng(1)
    words = chance.normal(size=(4, SIZE))[[0, 1, 1, 2, 2, 3]]
    weights = {"embeddings.word_embeddings.weight": words}
    for name, rows in (("position", 512), ("token_type", 2)):
        weights[f"embeddings.{name}_embeddings.weight"] = chance.normal(0, 0.1, (rows, SIZE))
    for name in (
        "attention.self.query",
        "attention.self.key",
        "attention.self.value",
        "attention.output.dense",
        "intermediate.dense",
        "output.dense",
    ):
        weights[f"encoder.layer.0.{name}.weight"] = chance.normal(0, 0.12, (SIZE, SIZE))
        weights[f"encoder.layer.0.{name}.bias"] = chance.normal(0, 0.1, SIZE)
    for name in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        weights[f"{name}.LayerNorm.weight"], weights[f"{name}.LayerNorm.bias"] = chance.normal(
            [[1], [0]], 0.1, (2, SIZE)
        )
    folder.mkdir(parents=True)
    save_file({name: each.astype(np.float32) for name, each in weights.items()}, folder / "model.safetensors")
    config = {"model_type": "bert", "hidden_act": "gelu", "hidden_size": SIZE, "layer_norm_eps": 1e-12}
    (folder / "config.json").write_text(json.dumps(config | {"num_attention_heads": 1, "num_hidden_layers": 1}))
    model = {"type": "WordPiece", "vocab": {word: at for at, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    model |= {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model, "pre_tokenizer": {"type": "Whitespace"}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return weights


def stand_in_for_the_hub(monkeypatch, folder):
    """Gives the list of the files that are downloaded."""
    write_tiny_model(folder)
    fetched = []

    class Hub:
        needed = ("model.safetensors", "tokenizer.json", "config.json")

        def __init__(self, name, scratch):
            self.scratch = scratch

        def get(self, file):
            fetched.append(file)
            self.scratch.mkdir(exist_ok=True)
            (self.scratch / file).write_bytes((folder / file).read_bytes())

    monkeypatch.setattr(model_files, "_Hub", Hub)
    return fetched


def name_model(name, more=""):
    settings_file().parent.mkdir(parents=True, exist_ok=True)
    settings_file().write_text(f"[recall.embeddings]\nmodel = '{name}'\n{more}")


def first(text):
    return [each["id"] for each in cli("recall", text, "--json").json[:1]]


@pytest.fixture
def chats(history):
    for word in ("cat", "train", "invoice"):
        history.session(word, word)


def test_the_converted_model_computes_what_bert_does(tmp_path):
    weights, layer = write_tiny_model(tmp_path / "tiny"), "encoder.layer.0."

    def dense(name, x):
        return x @ weights[f"{layer}{name}.weight"].T + weights[f"{layer}{name}.bias"]

    def normalised(name, x):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    tables = [weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "position", "token_type")]
    x = normalised("embeddings", tables[0][[1, 3, 5]] + tables[1][:3] + tables[2][0])
    query, key, value = (dense(f"attention.self.{name}", x) for name in ("query", "key", "value"))
    heed = np.exp(query @ key.T / SIZE**0.5)
    x = normalised(f"{layer}attention.output", x + dense("attention.output.dense", heed / heed.sum(1)[:, None] @ value))
    wide = dense("intermediate.dense", x)
    expected = normalised(f"{layer}output", x + dense("output.dense", wide / (1 + np.exp(-1.702 * wide)))).mean(0)
    model_files.install(str(tmp_path / "tiny"))
    (vector,) = local_model(str(tmp_path / "tiny")).embed(["cat train invoice"])
    assert vector @ expected / np.linalg.norm(expected) > 0.999


def test_a_folder_needs_no_question_and_no_network(chats, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    write_tiny_model(tmp_path / "tiny")
    name_model(tmp_path / "tiny")
    assert cli("index").status == 0
    assert (first("kitten"), first("railway")) == (["cat"], ["train"])
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
    name_model(tmp_path / "tiny", "enabled = false")
    assert first("kitten") == []


def test_the_default_model_is_downloaded_once_and_only_when_agreed_to(chats, tmp_path, monkeypatch):
    fetched = stand_in_for_the_hub(monkeypatch, tmp_path / "hub")
    assert (cli("index").status, first("kitten"), fetched) == (0, [], [])
    name_model(model_files.DEFAULT_MODEL)
    refused = cli("index")
    assert (refused.status, "219 MB" in refused.err) == (1, True)
    assert "not downloaded until" in cli("recall", "kitten").err
    assert fetched == []
    settings_file().unlink()
    assert cli("index", "--yes").status == cli("index", "--yes", "--rebuild").status == 0
    assert (first("kitten"), len(fetched)) == (["cat"], 3)
    assert [each.name for each in default_model_folder().parent.iterdir()] == ["default"]


@pytest.mark.parametrize("damaged", ["model.safetensors", "tokenizer.json", "config.json"])
def test_with_a_damaged_model_recall_is_by_words_and_says_so(chats, tmp_path, damaged):
    write_tiny_model(tmp_path / "tiny")
    (tmp_path / "tiny" / damaged).write_text("{")
    name_model(tmp_path / "tiny")
    done = cli("recall", "trains", "--json")
    assert [each["id"] for each in done.json] == ["train"]
    assert "by words alone" in done.err and "cannot be used" in done.err


@pytest.mark.hub
def test_a_model_from_the_hub_finds_other_words(history):
    history.session("vet", "My kitten will not eat.", "Take her to the vet.")
    history.session("tax", "When is the tax return due?", "In April.")
    name_model("Xenova/all-MiniLM-L6-v2")
    assert "24 MB" in cli("index").err
    assert cli("index", "--yes").status == 0
    assert (first("a sick cat"), first("paying the government")) == (["vet"], ["tax"])


@pytest.mark.hub
def test_the_default_model_asks_across_languages(history):
    history.session("mao", "我的猫不吃饭，怎么办？", "先换一种猫粮，不行就去看兽医。")
    history.session("fapiao", "发票丢了", "可以请商家补开一张。")
    history.session("train", "Which train to the airport is fastest?", "The early express.")
    history.session("tax", "When is the tax return due?", "In April.")
    assert cli("index", "--yes").status == 0
    found = [
        cli("recall", text, "--json").json[0] for text in ("the cat that would not eat", "去机场的火车", "beekeeping")
    ]
    assert [each["id"] for each in found[:2]] == ["mao", "train"]
    assert (found[0]["weak"], found[2]["weak"]) == (False, True)
    pieces = Pieces(default_model_folder() / model_files.PIECES)
    for text in ("", "Ｔhe café's  lost 发票, 𠀀 и копия", "internationalisation " * 40):
        assert pieces._by_own_pieces(text) == pieces._whole.encode(text)
