"""The embedded model's plumbing, on a tiny random network. tests/test_live.py runs the real one."""

import asyncio
import json
import os
import struct

import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

from agentskills import ReActAgent
from agentskills.errors import ContextLengthError, ModelError
from agentskills.models import LocalModel
from agentskills.models._local import weights
from agentskills.models._local.convert import convert
from agentskills.models._local.model import DEFAULT_MODEL
from tests.support.helpers import children_with, eventually


def write_source(folder):
    tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *bytes_to_unicode().values(), "ab"]
    special = [{"content": token} for token in tokens[:3]]
    model = {"vocab": {token: id for id, token in enumerate(tokens)}, "merges": ["a b"]}
    (folder / "tokenizer.json").write_text(json.dumps({"added_tokens": special, "model": model}))
    config = {"num_hidden_layers": 1, "max_position_embeddings": 4096, "hidden_size": 64}
    config |= {"intermediate_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 1e4, "bos_token_id": 1, "eos_token_id": 2}
    (folder / "config.json").write_text(json.dumps(config))

    shapes = {"embed_tokens": [len(tokens), 64], "norm": [64]}
    shapes |= {f"layers.0.{name}_layernorm": [64] for name in ("input", "post_attention")}
    shapes |= {f"layers.0.self_attn.{name}_proj": [64, 64] for name in "qkvo"}
    shapes |= {f"layers.0.mlp.{name}_proj": [64, 64] for name in ("gate", "up", "down")}
    header, data, random = {}, b"", np.random.default_rng(1)
    for name, shape in shapes.items():
        tensor = (random.standard_normal(shape, np.float32).view(np.uint32) >> 16).astype("<u2")
        offsets = [len(data), len(data := data + tensor.tobytes())]
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": offsets}
    encoded = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(encoded)) + encoded + data)


@pytest.fixture
def tiny(tmp_path):
    write_source(tmp_path)
    convert(tmp_path, tmp_path / "tiny.gguf")
    return tmp_path / "tiny.gguf"


def servers():
    return children_with("_local.server")


async def test_a_gguf_file_runs_restarts_after_a_crash_and_stops_with_the_agent(tiny):
    model = LocalModel(tiny, context_size=256, threads=1, max_tokens=4, grammar='root ::= "ab"')
    async with ReActAgent(model=model) as agent:
        assert [r.text for r in await asyncio.gather(agent.call("a"), agent.call("b"))] == [
            "ab"
        ] * 2
        with pytest.raises(ContextLengthError):
            await agent.call("x" * 1000)
        [server] = servers()
        os.kill(server, 9)
        with pytest.raises(ModelError):
            await agent.call("a")
        assert (await agent.call("a")).text == "ab"
    assert servers() == []


async def test_cancelling_while_it_starts_leaves_no_process(tiny):
    task = asyncio.create_task(ReActAgent(model=LocalModel(tiny)).call("a"))
    await eventually(servers)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert servers() == []


@pytest.mark.parametrize(
    ("name", "cause"), [("typo.gguf", "no such file"), ("config.json", "not a GGUF")]
)
async def test_a_wrong_file_is_named(tiny, name, cause):
    with pytest.raises(ModelError, match=cause):
        await ReActAgent(model=LocalModel(tiny.with_name(name))).call("a")


def test_the_default_is_downloaded_and_converted_once(monkeypatch):
    downloads = []

    def download(repo, file, local_dir):
        downloads.append(file)
        write_source(local_dir)

    monkeypatch.setattr(weights.huggingface_hub, "hf_hub_download", download)
    path = weights.find_weights(DEFAULT_MODEL)
    assert (weights.find_weights(DEFAULT_MODEL), len(downloads)) == (path, 3)
    assert path.read_bytes().startswith(b"GGUF")
    assert not path.with_name("model.safetensors").exists()


def test_a_hub_repositorys_file_is_chosen_by_quantisation():
    files = ["README.md", "mmproj-Q4_K_M.gguf", "m-F16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf"]
    chosen = [weights.choose_file(files, wanted) for wanted in ("", "q8_0", "Q2")]
    assert chosen == ["m-Q4_K_M.gguf", "m-Q8_0.gguf", None]
