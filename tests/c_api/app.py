"""The C API through ctypes, declared from edgekit.h and apart from edgekit's own binding."""

import ctypes
import json
import os
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_uint32, c_uint64, c_void_p

import numpy as np

from edgekit.native import build
from edgekit.native.build.binaries import library_for
from tests.support import tiny

OK, BAD_ARGUMENT, BAD_BUNDLE, UNSUPPORTED, _, CONTEXT_FULL, CANCELLED = range(7)
DONE, CHUNK, PAUSE = range(3)
RGB, RGBA, BGRA, NV21 = range(4)


def _struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


Error = _struct(code=c_int32, message=ctypes.c_char * 508)
_FIRST_OPTIONS = {"threads": c_uint32, "context": c_uint32, "kernels": c_char_p}
#: As a program that was compiled against API 2 has them.
OptionsOfApi2 = _struct(**_FIRST_OPTIONS, skip_hashes=c_uint32, reserved=c_uint32 * 7)
Options = _struct(
    **_FIRST_OPTIONS, skip_hashes=c_uint32, reserved=c_uint32 * 3, settings=c_char_p, host=c_void_p
)
Info = _struct(
    **dict.fromkeys(("vocab_size", "context", "threads", "stop_id_count"), c_uint32),
    stop_ids=POINTER(c_int32),
    **dict.fromkeys(("tokenizer_path", "kernels", "warning", "notice"), c_char_p),
    embedding_size=c_uint32,
    slots=c_uint32 * 3,
)
Memory = _struct(context=c_uint32, kv_cache_bytes=c_uint64, peak_bytes=c_uint64)
Draw = _struct(
    repetition_penalty=c_float,
    temperature=c_float,
    top_k=c_uint32,
    top_p=c_float,
    min_p=c_float,
    reserved=c_uint32 * 7,
    random_state=c_uint64,
)
Picture = _struct(
    pixels=c_void_p,
    size_bytes=c_uint64,
    **dict.fromkeys(("width", "height", "stride", "format", "rotation", "range"), c_uint32),
    chroma=c_void_p,
)
Tensor = _struct(values=POINTER(c_float), rank=c_uint32, shape=c_uint32 * 7)
Tensors = _struct(items=POINTER(Tensor), count=c_uint64)
Work = _struct(
    kind=c_char_p,
    request=c_char_p,
    pictures=POINTER(Picture),
    picture_count=c_uint64,
    rest=c_uint64 * 8,
)
Event = _struct(kind=c_int32, role=c_int32, text=c_char_p, call=c_uint64 * 7)
OnChunk = ctypes.CFUNCTYPE(ctypes.c_int, c_char_p, c_void_p)


def options_of(settings=None, **options):
    if settings is None:
        return OptionsOfApi2(**options)
    return Options(settings=json.dumps(settings).encode(), **options)


class Model:
    """A model whose calls return codes, in the library without text unless another is given."""

    def __init__(self, folder, library=None, **options):
        self.c = ctypes.CDLL(str(library or library_for(build.host_platform())))
        self.c.edgekit_logits.restype = POINTER(c_float * tiny.VOCAB)
        self.c.edgekit_describe.restype = POINTER(Info)
        self.handle, self.error = c_void_p(), Error()
        arguments = os.fsencode(folder), byref(options_of(**options)), byref(self.handle)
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

    @property
    def info(self):
        return self.c.edgekit_describe(self.handle).contents

    @property
    def message(self):
        return self.error.message.decode()
