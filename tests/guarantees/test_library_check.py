"""The gate compares a text model with its own library, so a misread file cannot pass."""

import json
import subprocess
import sys
from importlib import metadata

import pytest
import transformers

import edgekit
from edgekit.binding.chat import ChatTemplate
from edgekit_converters.verification.text_library.templates import checked_prompts
from tests.support import tiny, tiny_idefics


def recorded(bundle):
    return json.loads((bundle / "edgekit.json").read_text())["verification"].get("library_check")


def convert(source, tmp_path):
    return edgekit.convert(source, output=tmp_path / "bundle", quant="f32")


def hide(monkeypatch, *libraries):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda n: version("-" if n in libraries else n))


def test_a_bundle_says_what_it_was_compared_with(bundle, embedder):
    for made, library in ((bundle, "transformers"), (embedder, "sentence-transformers")):
        check = recorded(made)
        assert check and check["library"] == f"{library} {metadata.version(library)}"
        assert check["inputs"] >= 10 and check["fault"] is None


def test_a_process_without_the_library_compares_and_does_not_import_it(checkpoint, tmp_path):
    code = "import sys, edgekit; edgekit.convert(sys.argv[1], output=sys.argv[2], quant='f32')\n"
    code += "assert not {'torch', 'transformers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, checkpoint, tmp_path / "bundle"], check=True)
    assert (recorded(tmp_path / "bundle") or {}).get("inputs", 0) >= 10


def test_other_tokens_fail_the_gate(checkpoint, tmp_path):
    source = tiny.copy_of(checkpoint, tmp_path)
    tiny.edit_json(source / "tokenizer_config.json", split_special_tokens=True)
    with pytest.raises(edgekit.VerificationError, match=r"transformers \S+ tokenizes"):
        convert(source, tmp_path)


@pytest.mark.parametrize(
    ("owner", "method", "other", "fault"),
    [
        ("TokenizersBackend", "get_chat_template", "{{ messages[0].content }}", "another prompt"),
        (
            "GenerationConfig",
            "from_pretrained",
            {"eos_token_id": [2, 9]},
            "ends a reply at token 9",
        ),
    ],
)
def test_a_library_that_reads_otherwise_fails_the_gate(
    checkpoint, owner, method, other, fault, tmp_path, monkeypatch
):
    other = transformers.GenerationConfig(**other) if isinstance(other, dict) else other
    monkeypatch.setattr(getattr(transformers, owner), method, lambda *_, **__: other)
    with pytest.raises(edgekit.VerificationError, match=fault):
        convert(checkpoint, tmp_path)


@pytest.mark.parametrize("video", [False, True])
def test_other_tiles_fail_the_gate(video, tmp_path, monkeypatch):
    folder, _, processor = tiny_idefics.save(tmp_path / "source", video)
    monkeypatch.setattr(type(processor.image_processor), "normalize", lambda _, x, *a, **k: x)
    with pytest.raises(edgekit.VerificationError, match="tiles that differ"):
        convert(folder, tmp_path)


def test_other_vectors_fail_the_gate(encoder_checkpoint, tmp_path, monkeypatch):
    from sentence_transformers.sentence_transformer.modules import Pooling

    monkeypatch.setattr(Pooling, "_exclude_prompt_from_mask", lambda _, mask, length: mask)
    with pytest.raises(edgekit.VerificationError, match=r"another vector .* the prompt 'query'"):
        convert(encoder_checkpoint, tmp_path)


def test_transformers_alone_compares_an_embedders_tokens(encoder_checkpoint, tmp_path, monkeypatch):
    hide(monkeypatch, "sentence-transformers")
    check = recorded(convert(encoder_checkpoint, tmp_path).bundle)
    assert check and check["library"].startswith("transformers")


def test_without_the_library_an_unknown_class_is_refused(checkpoint, tmp_path, monkeypatch):
    hide(monkeypatch, "transformers")
    assert recorded(convert(checkpoint, tmp_path).bundle) is None
    source = tiny.copy_of(checkpoint, tmp_path)
    tiny.edit_json(source / "tokenizer_config.json", tokenizer_class="CohereTokenizer")
    with pytest.raises(edgekit.InputError, match=r"CohereTokenizer.*transformers 5"):
        convert(source, tmp_path)


def test_a_library_that_fails_has_confirmed_nothing(checkpoint, tmp_path):
    source = tiny.copy_of(checkpoint, tmp_path)
    tiny.edit_json(source / "tokenizer_config.json", padding_side="middle")
    with pytest.warns(UserWarning, match="was not compared"):
        assert recorded(convert(source, tmp_path).bundle) is None


@pytest.mark.parametrize("hidden", ["transformers", "nothing"])
@pytest.mark.parametrize(
    ("part", "fault"),
    [
        ("{{ 'a'.zfill(3) }}", "one question: only edgekit fails.* zfill"),
        ("{{ '<' | safe + '&' if tools }}", "a question with a tool: .*'amp;"),
        ("{{ 1 if messages[-1].role == 'tool' and 'a'.zfill(3) }}", "a tool's call and its result"),
    ],
)
def test_a_template_that_an_app_would_render_otherwise_is_refused(
    checkpoint, part, fault, hidden, tmp_path, monkeypatch
):
    hide(monkeypatch, hidden)
    source = tiny.copy_of(checkpoint, tmp_path)
    (source / "chat_template.jinja").write_text(part + tiny.TEMPLATES["llama"])
    with pytest.raises(edgekit.InputError, match=f"another prompt for {fault}"):
        convert(source, tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux limits a process's memory.")
def test_jinja2_has_a_limit_on_memory_too():
    template = ChatTemplate("{{ ('a'.zfill(1) * 2000000000) | length }}", {})
    assert checked_prompts(template) == {}
