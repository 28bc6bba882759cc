"""The C API, as an app calls it, against Python."""

import ctypes
import json
import os
import random
import resource
import signal
import subprocess
import threading
from collections import Counter
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit
from edgekit.llm.sampling import Sampling, distribution
from edgekit.native import build
from edgekit.native.build.binaries import library_for
from tests.support import tiny
from tests.support.hub_cache import in_hub_cache
from tests.support.tools import ROOT, cli_json, program, run, smollm_folder

OK, BAD_ARGUMENT, BAD_BUNDLE, UNSUPPORTED, _, CONTEXT_FULL, CANCELLED = range(7)


class Error(ctypes.Structure):
    _fields_ = ("code", c_int32), ("message", ctypes.c_char * 508)


class Options(ctypes.Structure):
    _fields_ = (
        *(("threads", c_uint32), ("context", c_uint32), ("kernels", c_char_p)),
        *(("skip_hashes", c_uint32), ("reserved", c_uint32 * 7)),
    )


class Draw(ctypes.Structure):
    _fields_ = (
        *(("repetition_penalty", c_float), ("temperature", c_float), ("top_k", c_uint32)),
        *(("top_p", c_float), ("min_p", c_float), ("reserved", c_uint32 * 7)),
        ("random_state", c_uint64),
    )


class Model:
    def __init__(self, folder, **options):
        self.c = ctypes.CDLL(str(library_for(build.host_platform())))
        self.c.edgekit_logits.restype = POINTER(c_float * tiny.VOCAB)
        self.handle, self.error = c_void_p(), Error()
        arguments = os.fsencode(folder), byref(Options(**options)), byref(self.handle)
        self.opened = self.c.edgekit_open(*arguments, byref(self.error))

    def __del__(self):
        self.c.edgekit_close(self.handle)

    def call(self, name, *arguments):
        return getattr(self.c, f"edgekit_{name}")(self.handle, *arguments, byref(self.error))

    def extend(self, ids):
        return self.call("extend", (c_int32 * len(ids))(*ids), len(ids))

    def sample(self, draw):
        token = c_int32()
        assert self.call("sample", byref(draw), byref(token)) == OK
        return token.value

    @property
    def logits(self):
        rows = self.c.edgekit_logits(self.handle)
        return np.array(rows.contents) if rows else None


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    source = tiny.save(tmp_path_factory.mktemp("lfm2"), "lfm2", max_position_embeddings=1024)
    return edgekit.convert(source, output=tmp_path_factory.mktemp("made"), chunk=16).bundle


@pytest.mark.slow
def test_the_example_gives_pythons_tokens(tmp_path):
    cli_json("library", "--platform", "host", "-o", kit := tmp_path / "kit")
    strict = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"
    linking = f"-I{kit}/include", f"-L{kit}/lib", "-ledgekit", f"-Wl,-rpath,{kit}/lib"
    run(program("cc"), *strict, ROOT / "examples/generate.c", *linking, "-o", tmp_path / "generate")
    run(program("clang-19"), "-fsyntax-only", "-Werror", "-xc++", kit / "include/edgekit.h")
    made = edgekit.convert(smollm_folder(), output=tmp_path / "smol")
    for question, reason in (
        ("What is the capital of France?", "stop"),
        ("Tell a story.", "length"),
    ):
        reply = edgekit.load(made).generate(question, max_tokens=40)
        printed = run(tmp_path / "generate", made.bundle, 40, *reply.prompt_token_ids)
        assert (list(map(int, printed.split())), reason) == (reply.token_ids, reply.finish_reason)


@pytest.mark.parametrize("kind", ["bundle", "recurrent"])
@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 700), st.integers(1, 200), st.booleans()), max_size=7))
def test_going_back_and_cancelling_leave_pythons_bits(request, kind, steps):
    folder = request.getfixturevalue(kind)
    ours, pythons, ids = Model(folder, threads=2), edgekit.load(folder, threads=1), []
    for back, count, is_cancelled in steps:
        del ids[max(len(ids) - back // count, 0) :]
        assert ours.call("truncate", len(ids)) == OK
        new = random.Random(back).choices(tiny.IDS, k=count)
        if len(ids) + count > pythons.context_length:
            assert ours.extend(new) == CONTEXT_FULL
            continue
        if is_cancelled:
            ours.c.edgekit_cancel(ours.handle, 1)
            assert ours.extend(new[::-1]) == CANCELLED
            ours.c.edgekit_cancel(ours.handle, 0)
        assert ours.extend(new) == OK
        ids += new
        assert ours.logits.tobytes() == pythons.logits(ids)[-1].tobytes()


@pytest.mark.parametrize("kind", ["bundle", "recurrent"])
def test_c_and_python_write_and_read_the_same_states(request, kind, tmp_path):
    folder, ours, theirs = request.getfixturevalue(kind), tmp_path / "c.state", tmp_path / "p.state"
    model, pythons = Model(folder), edgekit.load(folder)
    pythons.save_state(theirs, tiny.IDS[:70])
    assert (model.extend(tiny.IDS[:70]), model.call("save_state", bytes(ours))) == (OK, OK)
    whole = theirs.read_bytes()
    assert ours.read_bytes() == whole
    model, chance = Model(folder, context=128), random.Random(0)
    assert model.call("load_state", bytes(theirs)) == OK
    for at in [*range(0, 90, 3), *chance.sample(range(len(whole)), 30)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            ours.write_bytes(damaged)
            assert model.call("load_state", bytes(ours)) != OK
    for kept in (70, 30):
        assert (model.call("truncate", kept), model.extend(tiny.IDS[kept:])) == (OK, OK)
        assert model.logits.tobytes() == pythons.logits(tiny.IDS)[-1].tobytes()
    ours.write_text("Mine")
    assert (model.call("save_state", bytes(ours)) != OK, ours.read_text()) == (True, "Mine")


def test_another_thread_cancels_in_the_middle_of_a_call(recurrent):
    model, ids = Model(recurrent, threads=1), tiny.IDS * 9
    assert model.extend(ids) == OK
    whole = model.logits
    threading.Timer(0.05, model.c.edgekit_cancel, (model.handle, 1)).start()
    while model.call("truncate", 100) == OK and (code := model.extend(ids[100:])) == OK:
        pass
    model.c.edgekit_cancel(model.handle, 0)
    assert (code, model.c.edgekit_length(model.handle)) == (CANCELLED, 100)
    assert (model.extend(ids[100:]), model.logits.tobytes()) == (OK, whole.tobytes())


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"repetition_penalty": 30},
        {"temperature": 0.5},
        {"temperature": 1, "top_k": 5},
        {"temperature": 0.5, "top_p": 0.5},
        {"temperature": 1, "top_k": 20, "top_p": 0.7, "repetition_penalty": 1.5},
        {"temperature": 1, "min_p": 0.3},
    ],
    ids=str,
)
def test_sampling_draws_from_pythons_distribution(talker, keys):
    model, draw = Model(talker), Draw(**keys, random_state=1)
    model.extend(tiny.IDS)
    ids, shares = distribution(model.logits, tiny.IDS, Sampling(**keys))
    drawn = [model.sample(draw) for _ in range(20_000)]
    counts = Counter(drawn)
    assert counts.keys() <= set(ids)
    found = np.array([counts[n] for n in ids]) / len(drawn)
    assert (np.abs(found - shares) <= 5 * np.sqrt(shares / len(drawn)) + 1e-4).all()
    draw.random_state = 1
    assert [model.sample(draw) for _ in range(20)] == drawn[:20]


def test_a_bad_call_says_why_and_changes_nothing(bundle):
    model, token = Model(bundle, context=8), byref(c_int32())
    assert (model.call("sample", None, token), model.logits) == (BAD_ARGUMENT, None)
    model.extend([5, 6])
    before = model.logits
    calls = {
        "index 1 is outside": lambda: model.extend([1, tiny.VOCAB]),
        "index 0 is outside": lambda: model.extend([-1]),
        "at least one id": lambda: model.extend([]),
        "9 tokens do not fit in the context of 8": lambda: model.extend([1] * 7),
        "truncated to 3": lambda: model.call("truncate", 3),
        "temperature": lambda: model.call("sample", byref(Draw(temperature=np.nan)), token),
        "top_p": lambda: model.call("sample", byref(Draw(top_p=2)), token),
        "reserved": lambda: model.call("sample", byref(Draw(reserved=(1,))), token),
    }
    for cause, call in calls.items():
        assert call() == model.error.code != OK
        assert cause in model.error.message.decode()
        assert model.logits.tobytes() == before.tobytes()
    assert model.c.edgekit_extend(None, None, 1, None) == BAD_ARGUMENT


def overwrite(folder):
    with (folder / "decoder.program").open("r+b") as file:
        file.seek(1000)
        file.write(b"edited")


def link_out(folder):
    (path := folder / "tokenizer.json").symlink_to(path.rename(folder.with_name("copy-beside")))


def pipe(folder):
    (folder / "decoder.program").unlink()
    os.mkfifo(folder / "decoder.program")


def edited(change=None, **values):
    return lambda folder: tiny.edit_json(folder / "edgekit.json", change, **values)


@pytest.mark.parametrize(
    ("damage", "code", "cause"),
    [
        (overwrite, BAD_BUNDLE, "SHA-256"),
        (link_out, BAD_BUNDLE, "leaves the bundle"),
        (pipe, BAD_BUNDLE, "its size differs"),
        (lambda folder: (folder / "tokenizer.json").unlink(), BAD_BUNDLE, "is missing"),
        (lambda folder: (folder / "edgekit.json").unlink(), BAD_BUNDLE, "not a bundle"),
        (lambda folder: (folder / "edgekit.json").write_text("{"), BAD_BUNDLE, "not JSON"),
        (
            edited(lambda m: m["files"].update({"../x": {"size_bytes": 1}})),
            BAD_BUNDLE,
            "plain path",
        ),
        (edited(lambda m: m["files"].pop("decoder.program")), BAD_BUNDLE, "no usable entry"),
        (edited(format_version=2), UNSUPPORTED, "Upgrade"),
        (edited(requires=["tele\x1bpathy"]), UNSUPPORTED, "tele?pathy"),
        (edited(lambda m: m["parts"][0].update(runtime="litert")), UNSUPPORTED, "--target cpu"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_bundle_is_refused_by_name(bundle, tmp_path, damage, code, cause):
    damage(copy := tiny.copy_of(bundle, tmp_path))
    model = Model(copy)
    assert (model.opened, model.handle.value) == (code, None)
    assert cause in model.error.message.decode()
    assert (Model(copy, skip_hashes=1).opened == OK) == (damage is overwrite)


@pytest.mark.parametrize(
    ("kind", "task"), [("embedder", "embedding"), ("float_classifier", "classification")]
)
def test_a_bundle_of_another_task_is_sent_to_the_languages_that_run_it(request, kind, task):
    model = Model(request.getfixturevalue(kind))
    message = model.error.message.decode()
    assert model.opened == UNSUPPORTED and "--target" not in message
    assert f"its task is {task}" in message and "Python or Kotlin" in message


def test_a_bundle_in_the_hubs_cache_opens_if_its_hashes_match(bundle, tmp_path):
    snapshot = in_hub_cache(bundle, tmp_path, shares_blobs=True)
    assert Model(snapshot).opened == OK
    overwrite(snapshot)
    assert b"SHA-256" in Model(snapshot).error.message


@pytest.mark.parametrize("change", [lambda content: content[::-1], lambda content: content[:99]])
def test_a_file_that_was_written_over_fails_every_later_call(bundle, tmp_path, change):
    model = Model(copy := tiny.copy_of(bundle, tmp_path))
    content = (path := copy / "decoder.program").read_bytes()
    path.write_bytes(content)
    assert model.extend(tiny.IDS) == OK
    for written in change(content), content:
        path.write_bytes(written)
        assert model.extend([5]) == BAD_BUNDLE and b"changed after" in model.error.message


def test_the_next_save_removes_what_a_killed_one_left(bundle, tmp_path):
    model, path = Model(bundle), tmp_path / "notes.state"
    assert model.extend(tiny.IDS) == OK
    if not (child := os.fork()):  # The system kills a process whose file grows past the limit.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        os._exit(model.call("save_state", os.fsencode(path)))
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    [left] = tmp_path.iterdir()
    assert left != path and model.call("save_state", os.fsencode(path)) == OK
    assert list(tmp_path.iterdir()) == [path]


def mutated(value, chance):
    """Replaces one value, anywhere in a document."""
    if isinstance(value, dict | list) and value and chance.random() < 0.9:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutated(value[key], chance)
        return value
    numbers = 0, 1, 2, 3, -1, 17, 399, 400, 2**21, 2**31, 2**32 - 1, 0.5, 1e300
    return chance.choice([*numbers, None, True, "", "x" * 5000, [], [[]], {}, [value], [0] * 999])


@pytest.mark.slow
def test_a_seeded_fuzz_of_manifests_and_jobs_under_sanitizers(sanitized, recurrent, tmp_path):
    copy, chance, endings = tiny.copy_of(recurrent, tmp_path), random.Random(0), Counter()
    manifest = json.loads((copy / "edgekit.json").read_text())
    manifest["reference"] |= {
        "prompt_ids": manifest["reference"]["prompt_ids"][:3],
        "logits_sha256": None,
    }
    unread = dict.fromkeys(["layers", "recipe", "tools", "source"])
    job = {"bundle": "copy", "prompt_tokens": 5, "new_tokens": 3, "repeats": 1, "threads": 2}
    job |= {"conversation_ids": [[[[5, 6]], [[5, 6], [7]]]], "stop_ids": [2]}
    whole = json.dumps([{k: v for k, v in manifest.items() if k not in unread}, job])
    for _ in range(300):
        documents = json.loads(whole)
        documents[1]["workload"] = chance.choice(["fixed", "conversation", "check"])
        which = chance.randrange(3) // 2
        documents[which] = mutated(documents[which], chance)
        for path, value in zip((copy / "edgekit.json", tmp_path / "job"), documents, strict=True):
            path.write_text(json.dumps(value)[: None if chance.random() < 0.97 else -5])
        command = sanitized.with_name(build.RUNNER), tmp_path / "job"
        env = {"ASAN_OPTIONS": "detect_leaks=0"}
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
        assert not done.stderr, done.stderr
        last = json.loads(done.stdout.splitlines()[-1])
        endings[last.get("message", last["event"])[-60:]] += 1
    assert endings["finished"] > 30 and len(endings) > 12, endings
