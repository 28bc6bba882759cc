"""Earlier calls and saved states change no reply, and the count of what they save is true."""

import fcntl
import signal
import stat
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import edgekit
from tests.support import tiny
from tests.support.tools import cli_json
from tests.support.work import counting_tokens

IDS = np.random.default_rng(2).integers(4, tiny.VOCAB, 1800).tolist()
CHAT = [{"role": "system", "content": tiny.TEXT[:300]}, {"role": "user", "content": "Hello"}]
SCORED = {"max_tokens": 3, "ignore_eos": True, "logprobs": 0}


def converted(folder, family, target="cpu", **sizes):
    sizes |= {"tie_word_embeddings": False, "max_position_embeddings": 2048}
    options = {"quant": "f32", "chunk": 32, "context": 2048, "target": target}
    source = tiny.save(folder / "source", family, **sizes)
    return edgekit.convert(source, output=folder / "bundle", **options).bundle


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("hybrid"), "lfm2")


def counted(model, prompt, **options):
    """Returns a reply of one token, after it has checked its count against the engine's work."""
    with counting_tokens(model) as computed:
        reply = model.generate(prompt, **SCORED | {"max_tokens": 1}, **options)
    assert sum(computed) == len(reply.prompt_token_ids) - reply.cached_tokens
    return reply


def test_a_prompt_that_fits_the_budget_loses_nothing_to_a_longer_one(talker):
    model = edgekit.load(talker, kv_budget=256)
    model.generate(IDS[:300], max_tokens=1)
    reply = model.generate(IDS[:241], **SCORED)
    assert reply.evicted_tokens == 0
    assert reply == edgekit.load(talker).generate(IDS[:241], **SCORED)


@pytest.mark.parametrize("policy", ["window", "scored"])
@settings(max_examples=15)
@given(st.lists(st.integers(1, 120), min_size=2, max_size=4))
def test_with_a_budget_every_reply_is_that_of_a_fresh_model(talker, policy, lengths):
    used, fresh = (edgekit.load(talker, kv_budget=48, kv_policy=policy) for _ in range(2))
    for length in [*lengths, lengths[-1] + 5, max(lengths[-1] - 3, 1)]:
        fresh.reset()
        assert used.generate(IDS[:length], **SCORED) == fresh.generate(IDS[:length], **SCORED)


@pytest.mark.parametrize("prompt", [IDS, tiny.TEXT[:900], CHAT], ids=["ids", "text", "messages"])
@pytest.mark.parametrize("after_reply", [False, True])
def test_a_recurrent_state_saves_the_work_of_its_own_prompt(hybrid, prompt, after_reply, tmp_path):
    first, raw = edgekit.load(hybrid), {"raw": isinstance(prompt, str)}
    truth = counted(first, prompt, **raw)
    if after_reply:
        first.generate(prompt, max_tokens=60, ignore_eos=True, **raw)
    saved = first.save_state(tmp_path / "a.state", None if after_reply else prompt)
    model = edgekit.load(hybrid)
    assert model.load_state(tmp_path / "a.state") == saved
    reply = counted(model, prompt, **raw)
    assert reply == truth
    assert len(reply.prompt_token_ids) - reply.cached_tokens < 10


def test_on_onnx_too(tmp_path):
    model = edgekit.load(converted(tmp_path, "qwen3_5_text", "onnx"))
    truth = model.generate(IDS[:200], max_tokens=9, ignore_eos=True)
    model.save_state(tmp_path / "a.state")
    model.generate("Something else", max_tokens=1)
    model.load_state(tmp_path / "a.state")
    reply = model.generate(IDS[:200], max_tokens=9, ignore_eos=True)
    assert (reply, reply.cached_tokens) == (truth, 199)


def with_checksum(content):
    return content + zlib.crc32(content).to_bytes(4, "little")


def test_the_first_format_still_opens_and_counts_truly(hybrid, tmp_path):
    model, path = edgekit.load(hybrid), tmp_path / "a.state"
    model.save_state(path, IDS[:100])
    whole = path.read_bytes()
    snapshot = whole.rindex((99).to_bytes(4, "little"))
    first_format = whole[:8] + b"\1" + whole[9:snapshot]
    for prompt, saved in [(IDS[:100], 0), (IDS[:101], 100)]:
        path.write_bytes(with_checksum(first_format))
        model.load_state(path)
        reply = counted(model, prompt)
        assert (reply, reply.cached_tokens) == (counted(edgekit.load(hybrid), prompt), saved)
    state = whole[snapshot + 4 : -4]
    for seen in ([0], [100], [2**32 - 1], [1, 2, 3]):
        snapshots = b"".join(n.to_bytes(4, "little") + state for n in seen)
        path.write_bytes(with_checksum(whole[:snapshot] + snapshots))
        with pytest.raises(edgekit.InputError, match="damaged"):
            model.load_state(path)


@pytest.mark.parametrize("options", [{}, {"prefix_memory": "64MB"}, {"kv_budget": 64}], ids=str)
@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 300)), min_size=2, max_size=5))
def test_a_hybrid_counts_only_work_that_it_saved(hybrid, options, asked):
    model, fresh = edgekit.load(hybrid, **options), edgekit.load(hybrid, **options)
    for start, length in asked:
        prompt = IDS[start : start + length]
        with counting_tokens(model) as warm:
            reply = model.generate(prompt, **SCORED)
        fresh.reset()
        with counting_tokens(fresh) as cold:
            assert reply == fresh.generate(prompt, **SCORED)
        saved = sum(cold) - sum(warm)  # Eviction computes again, so a budget may save more.
        assert reply.cached_tokens == saved or (
            "kv_budget" in options and reply.cached_tokens < saved
        )


@pytest.mark.parametrize("memory", [None, "64MB"])
def test_windows_that_are_filled_again_save_nothing(memory, tmp_path):
    model = edgekit.load(converted(tmp_path, "mistral"), prefix_memory=memory)
    counts = []
    for length in (1500, 1400, 700):
        counts.append(model.generate(IDS[:length], max_tokens=1).cached_tokens)
        if memory:
            model.generate(IDS[1:9], max_tokens=1)
    assert counts == [0, 1399, 0]


@pytest.mark.parametrize("earlier", [False, True])
def test_only_its_owner_reads_a_state(talker, earlier, tmp_path):
    if earlier:
        (tmp_path / "a.state").touch(0o644)
    edgekit.load(talker).save_state(tmp_path / "a.state", tiny.IDS)
    assert stat.S_IMODE((tmp_path / "a.state").stat().st_mode) == 0o600


#: The system kills this process in the middle of the file.
KILLED_SAVE = """
import resource, signal, sys, edgekit
model = edgekit.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
model.save_state(sys.argv[2], [5, 6, 7])
"""


def test_the_next_write_removes_what_a_killed_save_left_but_not_a_running_ones(
    talker, embedder, tmp_path
):
    model, path = edgekit.load(talker), tmp_path / "a.state"
    killed = subprocess.run([sys.executable, "-B", "-c", KILLED_SAVE, talker, path])
    assert killed.returncode == -signal.SIGXFSZ and not path.exists()
    [spare] = tmp_path.glob(".*")
    assert stat.S_IMODE(spare.stat().st_mode) == 0o600
    with spare.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # A save holds this for as long as it runs.
        model.save_state(path, tiny.IDS)
        assert spare.exists()
    content = spare.read_bytes()
    model.save_state(path, tiny.IDS)
    assert not list(tmp_path.glob(".*"))
    spare.write_bytes(content)
    cli_json("run", embedder, "Hi", "-o", tmp_path / "v.npz")
    assert not spare.exists()
