"""Replies that are computed together share passes over the weights, and nothing else."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_uint32, c_void_p

import pytest
from starlette.testclient import TestClient

import edgekit
from edgekit.binding import library as c
from edgekit.binding.batch import Member
from edgekit.bundle.folder import open_bundle
from edgekit.llm.memory import predict_memory
from edgekit.serve.app import application
from edgekit_zoo.vision.drawings import drawing
from tests.support import tiny, tiny_idefics
from tests.support.tools import cli_json

CHUNK = 16
PROMPTS = [tiny.IDS[n : n + length] for n, length in enumerate((1, 40, 3, 17, 16, 55, 2, 33, 9))]
SAMPLED = {"temperature": 1.2, "seed": 5, "max_tokens": 30, "ignore_eos": True, "logprobs": 2}


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    source = tiny.save(folder / "source", tie_word_embeddings=False)
    return edgekit.convert(source, output=folder / "w8", chunk=CHUNK, kv_cache="int8").bundle


def alone(bundle, prompts, loading, **options):
    model = edgekit.load(bundle, prompt_lookup=False, **loading)
    return [model.generate(prompt, **options) for prompt in prompts]


@pytest.mark.parametrize("loading", [{}, {"kv_budget": 32}], ids=str)
@pytest.mark.parametrize("parallel", [1, 3, 16])
def test_each_reply_and_its_logprobs_are_what_they_are_alone(quantized, parallel, loading):
    model = edgekit.load(quantized, parallel=parallel, **loading)
    truth = alone(quantized, PROMPTS, loading, **SAMPLED)
    assert model.generate_many(PROMPTS, **SAMPLED) == truth
    assert model.generate_many(PROMPTS[::-1], **SAMPLED) == truth[::-1]
    assert len({tuple(reply.token_ids) for reply in truth}) == len(truth)


def test_forms_drafts_recurrent_states_and_other_runtimes(quantized, onnx_bundle, tmp_path):
    source = tiny.save(tmp_path / "source", "lfm2")
    hybrid = edgekit.convert(source, output=tmp_path / "hybrid", chunk=CHUNK).bundle
    texts, form = ["Hello", "Count to three", "Why?"], {"regex": "[a-c]{3,9}=x", "max_tokens": 20}
    for bundle, loading in ((quantized, {"draft": hybrid}), (hybrid, {}), (onnx_bundle, {})):
        model = edgekit.load(bundle, **loading)
        assert model.generate_many(texts, **form) == alone(bundle, texts, {}, **form)
        assert model.generate_many(PROMPTS, max_tokens=9) == alone(
            bundle, PROMPTS, {}, max_tokens=9
        )
    with pytest.raises(edgekit.InputError, match="Only edgekit's CPU engine"):
        edgekit.load(onnx_bundle, parallel=2)


def test_each_prompt_has_its_own_pictures(tmp_path):
    bundle = edgekit.convert(
        tiny_idefics.save(tmp_path / "source")[0], output=tmp_path / "b"
    ).bundle

    def asking(*seeds):
        parts = [{"type": "image", "image": drawing(seed, 40)} for seed in seeds]
        return [{"role": "user", "content": [*parts, {"type": "text", "text": "What is it?"}]}]

    prompts, options = (
        [asking(1), asking(), asking(2, 3), asking(4)],
        {"max_tokens": 4, "logprobs": 1},
    )
    truth = alone(bundle, prompts, {}, tiles=1, **options)
    assert edgekit.load(bundle, parallel=3).generate_many(prompts, tiles=1, **options) == truth
    assert truth[0].logprobs != truth[3].logprobs


def test_a_bad_prompt_is_named_before_any_work(quantized):
    model = edgekit.load(quantized, parallel=2)
    for index in (1, 5):
        with pytest.raises(edgekit.ContextOverflowError, match=f"index {index}"):
            model.generate_many([*PROMPTS[:index], tiny.IDS * 9, *PROMPTS[:2]])
    assert model._session.run("status", {})["computed_tokens"] == [0, 0, 0]
    for prompts, options in (("Hello", {}), (["Hello"], {"on_token": print})):
        with pytest.raises(edgekit.InputError, match=r"Use stream|use generate"):
            model.generate_many(prompts, **options)
    assert model.generate_many([]) == []
    (cancel := threading.Event()).set()
    assert {r.finish_reason for r in model.generate_many(PROMPTS, cancel=cancel)} == {"cancelled"}


class Client:
    def __init__(self, model, batch, prompt, on_chunk=None, **request):
        self.tokens, self.result, self.error = [], None, None
        self.job = model._session.start("generate", {"prompt": prompt, **SAMPLED, **request})
        on_chunk = on_chunk or (lambda chunk: self.tokens.append(json.loads(chunk).get("token")))
        batch.add(Member(self.job, self._end, on_chunk, self._fail))

    def _end(self, result):
        self.result = json.loads(result)

    def _fail(self, error):
        self.error = error


def finish(batch):
    while batch:
        batch.step()


def test_a_reply_gets_a_token_in_every_pass_while_a_long_prompt_is_read(quantized):
    batch = (model := edgekit.load(quantized))._new_batch()
    talking = Client(model, batch, PROMPTS[0], max_tokens=99)
    batch.step()
    batch.step()
    late, counts = Client(model, batch, (tiny.IDS * 3)[:150]), []
    while not late.tokens:
        counts.append(len(talking.tokens))
        batch.step()
    assert counts == list(range(counts[0], counts[0] + len(counts)))
    assert len(counts) == 1 + 150 // (CHUNK - 1)


def test_one_clients_end_or_fault_leaves_the_others_replies(quantized):
    def broken(chunk):
        raise OSError("It has left")

    batch = (model := edgekit.load(quantized))._new_batch()
    failing = Client(model, batch, PROMPTS[5], broken)
    stopped, *others = (Client(model, batch, prompt) for prompt in PROMPTS[:4])
    for _ in range(8):
        batch.step()
    stopped.job.stop()
    model.generate(PROMPTS[7], max_tokens=3)  # This takes the first sequence from the batch.
    finish(batch)
    assert isinstance(failing.error, OSError) and stopped.result["finish_reason"] == "cancelled"
    truth = alone(quantized, PROMPTS[1:4], {}, **SAMPLED)
    assert [each.result["token_ids"] for each in others] == [each.token_ids for each in truth]


def test_a_conversation_comes_back_to_its_own_cache_and_to_no_other(quantized):
    batch = (model := edgekit.load(quantized))._new_batch()

    def cached(*asked):
        clients = [Client(model, batch, prompt, cache_salt=salt) for prompt, salt in asked]
        finish(batch)
        return [client.result["cached_tokens"] for client in clients]

    assert cached((PROMPTS[1], "a"), (PROMPTS[1], "b"), (PROMPTS[5], "c")) == [0, 0, 0]
    assert cached((PROMPTS[5], "c"), (PROMPTS[1], "a")) == [54, 39]
    assert cached((PROMPTS[5], "d")) == [0]
    model.reset()
    assert cached((PROMPTS[1], "a"), (PROMPTS[5], "c")) == [0, 0]


def test_memory_limits_the_sequences_and_the_others_wait(quantized, monkeypatch):
    memory = predict_memory(open_bundle(quantized), 256)
    budget = int((memory.peak_bytes + 2.5 * (memory.kv_cache_bytes + 32 * tiny.VOCAB)) / 0.95)
    model = edgekit.load(quantized, memory_budget=budget, parallel=64)
    assert model._session.info.parallel == 3
    assert model.generate_many(PROMPTS, **SAMPLED) == alone(quantized, PROMPTS, {}, **SAMPLED)
    monkeypatch.setattr("edgekit.binding.model.free_memory_bytes", lambda: 1000)
    assert edgekit.load(quantized)._session.info.parallel == 1
    with pytest.raises(edgekit.InputError, match="from 1 to 256"):
        edgekit.load(quantized, parallel=0)


def test_the_library_refuses_a_batch_that_is_none(quantized):
    one, other = (edgekit.load(quantized)._session for _ in "ab")
    reply, foreign = (each.start("tokens", {"prompt": [5]}) for each in (one, other))
    logits = one.start("logits", {"ids": tiny.IDS[:40], "rows": 0})
    for jobs in ([], [reply, reply], [reply, foreign], [reply, logits]):
        handles = (c_void_p * len(jobs))(*(job.handle for job in jobs))
        with pytest.raises(edgekit.InputError, match="replies of one model"):
            step = c.library().edgekit_step_batch
            c.checked(step, handles, len(jobs), byref(c_uint32()), c.Event())


def test_serve_gives_each_model_its_own_turn(quantized, embedder):
    model = edgekit.load(quantized)
    app = application({"chat": model, "vectors": edgekit.load(embedder)}, None, 4)
    asked = {"model": "chat", "prompt": "Once", "max_tokens": 3}
    with TestClient(app, "http://localhost") as client, ThreadPoolExecutor(1) as pool:
        with model._session.lock:
            waiting = pool.submit(client.post, "/v1/completions", json=asked)
            while not client.get("/health").json()["requests"]:
                pass
            assert client.post("/v1/embeddings", json={"model": "vectors", "input": "a"}).is_success
            assert not waiting.done()
        assert waiting.result().is_success


def test_bench_counts_the_tokens_of_all_clients(quantized, onnx_bundle):
    sizes = "--prompt-tokens", 20, "--new-tokens", 5, "--repeats", 1, "--clients", 3
    result = cli_json("bench", quantized, *sizes)
    [sample] = result["samples"]
    assert (result["clients"], sample["prompt_tokens"], sample["new_tokens"]) == (3, 60, 15)
    decode_s = (sample["latency_ms"] - sample["time_to_first_token_ms"]) / 1000
    assert sample["decode_tokens_per_s"] == pytest.approx(12 / decode_s)
    assert "cpu target" in cli_json("bench", onnx_bundle, *sizes, exit_code=2)["error"]
