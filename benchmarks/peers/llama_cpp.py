"""llama.cpp as a runtime of edgekit's session, so that one loop times and scores both."""

import ctypes
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from edgekit.common.arrays import Array
from edgekit.llm.loading import session_on
from edgekit.llm.session import Session
from edgekit_converters.emitters.llama_layout import mlp_of
from edgekit_zoo.text.checkpoint import Checkpoint

CONTEXT = 2304

_quiet = llama_cpp.llama_log_callback(lambda level, text, data: None)
llama_cpp.llama_log_set(_quiet, None)
llama_cpp.llama_backend_init()


def version() -> str:
    features = llama_cpp.llama_print_system_info().decode().replace(" = 1", "").strip("| ")
    return f"llama-cpp-python {llama_cpp.__version__} ({features})"


def write_gguf(checkpoint: Checkpoint, path: Path) -> None:
    """A float32 file of a plain Llama."""
    spec = checkpoint.spec
    frequencies, attention = spec.ropes[0].frequencies, spec.attentions[0]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(spec.max_context)
    writer.add_embedding_length(spec.hidden_size)
    writer.add_block_count(len(spec.layers))
    writer.add_feed_forward_length(mlp_of(spec).writer.inputs)
    writer.add_head_count(attention.heads)
    writer.add_head_count_kv(attention.kv_heads)
    writer.add_layer_norm_rms_eps(spec.final_norm.epsilon)
    writer.add_rope_freq_base(frequencies[1] ** -len(frequencies))
    writer.add_vocab_size(spec.vocab_size)
    merges = json.loads(checkpoint.tokenizer_files.definition)["model"]["merges"]
    vocabulary = checkpoint.tokenizer.vocabulary()
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.__getitem__))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(spec.layers))
    for name, shape in spec.tensors().items():
        values = checkpoint.weights.read(name)
        # llama.cpp rotates neighbours, not halves.
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values.reshape(-1, 2, attention.head_dim // 2, shape[1]).swapaxes(1, 2)
        writer.add_tensor(names.get_name(name, (".weight",)), values.reshape(shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, output: Path, kind: str) -> None:
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(output), ctypes.byref(options)):
        raise RuntimeError(f"llama.cpp could not make {output}")


@dataclass(frozen=True)
class PeerSettings:
    flash_attention: bool = True
    micro_batch: int = 512
    cache_type: str = "F16"


def open_peer(path: Path, threads: int, settings: PeerSettings) -> Session:
    decoder = LlamaCppDecoder(path, threads, settings)
    return session_on(decoder, decoder.vocab_size, CONTEXT)


class LlamaCppDecoder:
    processor, chunk = "cpu", CONTEXT
    caches: Sequence[Array] = ()
    states: Sequence[Array] = ()

    def __init__(self, path: Path, threads: int, settings: PeerSettings) -> None:
        self._llama = llama_cpp.Llama(
            str(path),
            n_ctx=CONTEXT,
            n_batch=CONTEXT,
            n_ubatch=settings.micro_batch,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=settings.flash_attention,
            type_k=getattr(llama_cpp, f"GGML_TYPE_{settings.cache_type}"),
            type_v=getattr(llama_cpp, f"GGML_TYPE_{settings.cache_type}"),
            verbose=False,
        )
        # The C API, so that the wrapper's own bookkeeping is not timed.
        self._batch = llama_cpp.llama_batch_init(CONTEXT, 0, 1)
        for index in range(CONTEXT):
            self._batch.n_seq_id[index], self._batch.seq_id[index][0] = 1, 0
        self._tokens, self._positions, self._wanted = (
            np.ctypeslib.as_array(field, (CONTEXT,))
            for field in (self._batch.token, self._batch.pos, self._batch.logits)
        )
        self.vocab_size: int = self._llama.n_vocab()
        self._length = 0

    def compute(
        self, inputs: Array, first_slot: int, output: Array, is_cancelled: Callable[[], bool]
    ) -> None:
        memory = llama_cpp.llama_get_memory(self._llama.ctx)
        if first_slot < self._length and not llama_cpp.llama_memory_seq_rm(
            memory, 0, first_slot, -1
        ):
            raise RuntimeError("llama.cpp cannot take back tokens of a recurrent state")
        count = self._batch.n_tokens = len(inputs)
        self._length = first_slot + count
        self._tokens[:count] = inputs
        self._positions[:count] = np.arange(first_slot, self._length)
        self._wanted[:count] = np.arange(count) >= count - len(output)
        if llama_cpp.llama_decode(self._llama.ctx, self._batch):
            raise RuntimeError("llama_decode failed")
        if len(output):
            rows = llama_cpp.llama_get_logits(self._llama.ctx)
            output[...] = np.ctypeslib.as_array(rows, output.shape)

    def another(self) -> "LlamaCppDecoder":
        raise NotImplementedError("No benchmark clones a peer.")
