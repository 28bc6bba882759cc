"""The calls that API 3 added, on the library that an app gets, against Python and its wheels."""

import copy
import ctypes
import json
import os
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, byref, c_char_p, c_int32, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest
import tokenizers
from PIL import Image

import edgekit
from tests.c_api import app
from tests.c_api.app import BAD_ARGUMENT, CHUNK, DONE, OK, PAUSE, UNSUPPORTED
from tests.support import tiny
from tests.support.libraries import text_library
from tests.support.tools import manifest

pytestmark = pytest.mark.slow


def asking(content, **options):
    return {"messages": [{"role": "user", "content": content}], "max_tokens": 20} | options


HELLO = asking("Hello x² ½ ٣")
SEEDED = HELLO | {"temperature": 1, "top_p": 0.9, "seed": 7, "presence_penalty": 0.5}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": ["yes", 12]}}}


class App(app.Model):
    def __init__(self, folder, **options):
        super().__init__(folder, text_library(), **options)

    def chat(self, request, on_chunk=None):
        """Returns the reply, or else the code."""
        text = request if isinstance(request, bytes | None) else json.dumps(request).encode()
        callback = on_chunk and app.OnChunk(lambda chunk, _: bool(on_chunk(json.loads(chunk))))
        code = self.call("chat", text, callback, None, byref(reply := c_char_p()))
        return code or json.loads(reply.value)

    def clone(self):
        clone = copy.copy(self)
        clone.handle, clone.error = c_void_p(), app.Error()
        assert self.call("clone", byref(clone.handle)) == OK
        return clone

    def start(self, request):
        work, job = app.Work(b"chat", json.dumps(request).encode()), c_void_p()
        assert self.call("start", byref(work), byref(job)) == OK
        return job

    def step(self, job):
        code = self.c.edgekit_step(job, byref(event := app.Event()), byref(self.error))
        return code, event.kind, event.text and json.loads(event.text)


def content(reply):
    return reply["choices"][0]["message"]["content"]


def reason(reply):
    return reply["choices"][0]["finish_reason"]


def streamed(chunks):
    return "".join(c["delta"].get("content") or "" for chunk in chunks for c in chunk["choices"])


@pytest.fixture(scope="module")
def pythons(talker):
    return edgekit.load(talker)


@pytest.mark.parametrize("asked", [HELLO, SEEDED, HELLO | {"response_format": SCHEMA}], ids=str)
def test_a_chat_streams_and_returns_pythons_reply(talker, pythons, asked):
    model, chunks, expected = App(talker), [], pythons.chat(asked)
    reply = model.chat(asked, chunks.append)
    assert reply["choices"] == expected["choices"] == model.chat(asked)["choices"]
    assert reply["usage"]["total_tokens"] == expected["usage"]["total_tokens"]
    assert streamed(chunks) == content(reply) != ""
    assert model.call("chat", json.dumps(asked).encode(), None, None, None) == OK


def test_a_callback_or_a_cancel_ends_a_reply_with_what_it_has(talker, pythons):
    model, chunks, whole = App(talker), [], content(pythons.chat(HELLO))

    def cancel(chunk):
        model.c.edgekit_cancel(model.handle, streamed([chunk]) != "")

    for on_chunk in (lambda chunk: chunks.append(chunk) or streamed(chunks)), cancel:
        reply = model.chat(HELLO, on_chunk)
        assert reason(reply) == "cancelled" and 0 < reply["usage"]["completion_tokens"] < 20
        assert whole.startswith(content(reply).rstrip("\ufffd"))
    assert streamed(chunks) == streamed(chunks[-1:])
    model.c.edgekit_cancel(model.handle, 0)
    assert content(model.chat(HELLO)) == whole


@pytest.mark.parametrize(
    ("asked", "code", "cause"),
    [
        (None, BAD_ARGUMENT, "NULL"),
        (b'{"messages": [', BAD_ARGUMENT, "not valid JSON"),
        (b'{"messages": "\xff"}', BAD_ARGUMENT, "UTF-8"),
        (b"[]", BAD_ARGUMENT, "JSON object"),
        ({}, BAD_ARGUMENT, "messages"),
        (HELLO | {"temperature": -1}, BAD_ARGUMENT, "temperature"),
        (asking([{"type": "image"}]), BAD_ARGUMENT, "picture"),
        (asking("Hello " * 999), app.CONTEXT_FULL, "context of 256"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_says_why_and_leaves_the_model_usable(talker, pythons, asked, code, cause):
    model = App(talker)
    assert (model.chat(asked), cause in model.message) == (code, True), model.message
    assert content(model.chat(HELLO)) == content(pythons.chat(HELLO))


def test_jobs_are_stepped_in_turn_stopped_and_abandoned(talker, pythons):
    model, requests = App(talker), [SEEDED, asking("Another"), HELLO, HELLO]
    jobs, events = list(map(model.start, requests)), [[] for _ in requests]
    for turn in range(200):
        for job, seen in zip(jobs if turn < 5 else jobs[:3], events, strict=False):
            if not seen or seen[-1][1] != DONE:
                seen.append(model.step(job))
        if turn == 5:
            model.c.edgekit_stop(jobs[2])
    for request, seen in zip(requests[:2], events, strict=False):
        assert seen[0] == (OK, PAUSE, None)
        chunks = [chunk for _, kind, chunk in seen if kind == CHUNK]
        assert streamed(chunks) == content(seen[-1][2]) == content(pythons.chat(request))
    assert reason(events[2][-1][2]) == "cancelled"
    assert model.step(jobs[0])[0] == BAD_ARGUMENT
    jobs.append(model.start(asking("Hello " * 999)))
    code, _, figures = model.step(jobs[-1])
    assert (code, figures["context"], figures["message"]) == (app.CONTEXT_FULL, 256, model.message)
    list(map(model.c.edgekit_free_job, jobs))


def test_clones_start_from_the_prompt_and_outlive_their_original(talker, pythons):
    model = App(talker)
    prompt_tokens = model.chat(HELLO)["usage"]["prompt_tokens"]
    clones, requests = [model.clone() for _ in range(4)], [SEEDED | {"seed": n} for n in range(4)]
    del model
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(App.chat, clones, requests))
    assert list(map(content, replies)) == [content(pythons.chat(asked)) for asked in requests]
    cached = {reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies}
    assert cached == {prompt_tokens - 1}


@pytest.mark.parametrize("text", ["", "Hello x² ½ ٣ 🙂", " a\r\n\tb ", "<|end|>"])
def test_tokenizing_gives_the_wheels_ids_and_text(talker, text):
    model, wheel = App(talker), tokenizers.Tokenizer.from_file(str(talker / "tokenizer.json"))
    ids, count, back = POINTER(c_int32)(), c_uint32(), c_char_p()
    assert model.call("tokenize", text.encode(), byref(ids), byref(count)) == OK
    assert ids[: count.value] == (expected := wheel.encode(text, add_special_tokens=False).ids)
    assert model.call("detokenize", ids, count, byref(back)) == OK
    assert back.value.decode() == wheel.decode(expected)
    assert model.call("tokenize", b"\xff", byref(ids), byref(count)) == BAD_ARGUMENT
    assert model.call("detokenize", byref(c_int32(-1)), 1, byref(back)) == BAD_ARGUMENT


def test_embedding_gives_pythons_vectors(embedder, talker):
    model, texts = App(embedder), ["Hello", "x² ½ ٣", "A long one. " * 200]
    vectors = np.empty((len(texts), model.info.embedding_size), np.float32)
    given = (c_char_p * len(texts))(*map(str.encode, texts)), len(texts)
    assert model.call("embed", *given, None, vectors.ctypes) == OK
    assert vectors.tobytes() == edgekit.load(embedder).embed(texts).tobytes()
    assert model.call("embed", *given, b"poem", vectors.ctypes) == BAD_ARGUMENT
    assert "poem" in model.message
    assert (model.chat(HELLO), "task is embedding" in model.message) == (UNSUPPORTED, True)
    assert App(talker).call("embed", *given, None, vectors.ctypes) == UNSUPPORTED


def test_pixels_in_every_layout_give_pythons_reply_to_the_picture(picture_model):
    rgb = np.random.default_rng(0).integers(256, size=(45, 70, 3), dtype=np.uint8)
    model, asked = App(picture_model), asking([{"type": "image"}], logprobs=True)
    expected = edgekit.load(picture_model).chat(asked, images=[Image.fromarray(rgb)])["choices"]
    opaque = np.full((45, 70, 1), 255, np.uint8)

    def answer(pixels, layout, stride=0, missing_bytes=0):
        sizes = pixels.nbytes - missing_bytes, 70, 45, stride
        picture = ctypes.pointer(app.Picture(pixels.ctypes.data, *sizes, layout))
        work, reply = app.Work(b"chat", json.dumps(asked).encode(), picture, 1), c_char_p()
        code = model.call("run", byref(work), None, None, byref(reply))
        return code or json.loads(reply.value)["choices"]

    assert answer(rgb, app.RGB, missing_bytes=1) == answer(rgb, 99) == BAD_ARGUMENT
    assert answer(rgb, app.RGB) == expected != answer(255 - rgb, app.RGB)
    assert answer(np.dstack([rgb, opaque]), app.RGBA) == expected
    padded = np.pad(np.dstack([rgb[..., ::-1], opaque]), [(0, 0), (0, 3), (0, 0)])
    assert answer(padded, app.BGRA, stride=73 * 4) == expected


def test_settings_mean_what_they_mean_in_python(talker, bundle):
    long = asking("One two three. " * 9, max_tokens=60, ignore_eos=True)
    for settings, slots in (
        ({"draft": str(bundle), "prompt_lookup": True}, [256, 256, 0]),
        ({"kv_budget": 32, "kv_policy": "scored"}, [32, 0, 0]),
    ):
        model = App(talker, settings=settings)
        assert list(model.info.slots) == slots
        assert content(model.chat(long)) == content(edgekit.load(talker, **settings).chat(long))
    for settings, cause in (
        ({"drafts": 1}, "drafts"),
        ({"memory_budget": 9}, "budget"),
        ([], "JSON"),
    ):
        model = App(talker, settings=settings)
        assert (model.opened, cause in model.message) == (BAD_ARGUMENT, True), model.message


def test_memory_is_predicted_without_the_weights_and_a_budget_is_kept(bundle, tmp_path):
    library, cache = App(bundle).c, manifest(bundle)["text"]["kv_cache"]

    def predicted(folder, **options):
        given, memory = byref(app.options_of(**options)), app.Memory()
        assert library.edgekit_predict_memory(os.fsencode(folder), given, byref(memory), None) == OK
        return memory

    program = tiny.copy_of(bundle, tmp_path) / "decoder.program"
    program.write_bytes(bytes(program.stat().st_size))
    small, large = (predicted(program.parent, context=context) for context in (128, 256))
    token_bytes = cache["layers"] * cache["heads"] * (2 * 32 + 12)  # Filled up, and with scales.
    assert (small.context, small.kv_cache_bytes) == (128, 128 * token_bytes)
    assert large.peak_bytes - small.peak_bytes >= 128 * token_bytes
    model = App(bundle, settings={"memory_budget": large.peak_bytes - 1})
    assert model.opened == OK and 128 <= model.info.slots[0] < 256 and model.info.notice


def test_a_library_without_text_says_what_is_missing(bundle, embedder):
    model, encoder, out = app.Model(bundle), app.Model(embedder), (c_uint64 * 999)()
    for caller, *call in (
        (model, "chat", json.dumps(HELLO).encode(), None, None, None),
        (model, "tokenize", b"Hello", out, out),
        (model, "detokenize", byref(c_int32(5)), 1, out),
        (encoder, "embed", byref(c_char_p(b"Hello")), 1, None, out),
    ):
        assert caller.call(*call) == UNSUPPORTED and "edgekit library --text" in caller.message
    assert model.extend(tiny.IDS) == OK


@pytest.mark.parametrize(
    ("path", "room", "written", "length"),
    [
        ("a.1.b", 99, 'é "x"', 6),
        ("a.1.b", 4, "é ", 6),
        ("a.0", 99, "1.5", 3),
        ("a.1", 99, '{"b":"é \\"x\\""}', 16),
        ("a.2", 99, "", 0),
        ("c.d", 99, "", 0),
    ],
)
def test_a_value_is_read_out_of_json(bundle, path, room, written, length):
    text, out = json.dumps({"a": [1.5, {"b": 'é "x"'}], "c": None}), ctypes.create_string_buffer(99)
    found = app.Model(bundle).c.edgekit_json_get(text.encode(), path.encode(), out, c_uint64(room))
    assert (out.value.decode(), found) == (written, length)
