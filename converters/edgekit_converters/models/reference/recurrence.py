"""A ``Recurrence`` in NumPy, and its gradient.

A loop over tokens would be slow. Within a run of tokens, the recurrence is attention without a
softmax, whose weights fade with distance. Arrays are ``[windows, heads, tokens, channels]``.
"""

from dataclasses import dataclass

import numpy as np

from edgekit.common.arrays import Array
from edgekit_zoo.blocks import Recurrence
from edgekit_zoo.blocks.recurrence import LENGTH_EPSILON

_TOKENS_AT_ONCE = 64
#: What has faded further counts as nothing, which avoids slow subnormal numbers.
_LEAST_LOG_SHARE = -40


@dataclass(frozen=True)
class _Terms:
    queries: Array
    keys: Array
    values: Array
    steps: Array
    #: What each token's write is multiplied by.
    strengths: Array
    #: What the given queries and keys were divided by.
    lengths: tuple[Array, Array]


def _in_heads(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _joined(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def _share(log_share: Array) -> Array:
    return np.where(
        log_share < _LEAST_LOG_SHARE, 0, np.exp(np.clip(log_share, _LEAST_LOG_SHARE, 0))
    )


def _terms(x: Array, controls: Array, block: Recurrence) -> _Terms:
    heads, (*shared, values) = block.heads, (x[..., piece] for piece in block.pieces)
    queries, keys = (
        _in_heads(piece, block.key_heads).repeat(heads // block.key_heads, axis=1)
        for piece in shared
    )
    steps = _in_heads(np.logaddexp(controls[..., -heads:] + block.step_bias, 0), heads)
    strengths, lengths = steps, [np.ones_like(steps)] * 2
    if block.is_delta:
        strengths = _in_heads(_sigmoid(controls[..., :heads]), heads)
        squares = (np.square(given).sum(axis=-1, keepdims=True) for given in (queries, keys))
        lengths = [np.sqrt(square + LENGTH_EPSILON) for square in squares]
        lengths[0] *= block.key_dim**0.5
    unit = queries / lengths[0], keys / lengths[1]
    return _Terms(*unit, _in_heads(values, heads), steps, strengths, (lengths[0], lengths[1]))


def _fading(steps: Array, block: Recurrence) -> tuple[Array, Array]:
    """Returns what each token sees of the state before the run, and of each token's write."""
    logs = np.cumsum(-block.rate[:, None, None] * steps, axis=2, dtype=np.float64)
    between = (logs - logs.swapaxes(2, 3)).astype(np.float32)
    return _share(logs.astype(np.float32)), np.tril(_share(between))


def _recall(keys: Array, fading: Array) -> Array:
    """Returns how much each key reads of each earlier token's write."""
    return np.asarray(np.tril(keys @ keys.swapaxes(2, 3) * fading, -1))


def _undoing(recall: Array, strengths: Array) -> Array:
    """Under the delta rule each write depends on those before, and this solves for them all."""
    return np.asarray(np.linalg.inv(np.eye(recall.shape[2], dtype=np.float32) + strengths * recall))


def recur(x: Array, controls: Array, block: Recurrence) -> Array:
    state, outputs = np.zeros((len(x), *block.state.shape[1:]), np.float32), []
    for start in range(0, x.shape[1], _TOKENS_AT_ONCE):
        run = np.s_[:, start : start + _TOKENS_AT_ONCE]
        t = _terms(x[run], controls[run], block)
        kept, fading = _fading(t.steps, block)
        written = t.strengths * t.values
        if block.is_delta:
            written -= t.strengths * kept * (t.keys @ state)
            written = _undoing(_recall(t.keys, fading), t.strengths) @ written
        mixed = kept * (t.queries @ state) + (t.queries @ t.keys.swapaxes(2, 3) * fading) @ written
        outputs.append(_joined(mixed + block.skip[:, None, None] * t.values))
        state = kept[:, :, -1:] * state + (t.keys.swapaxes(2, 3) * fading[:, :, -1:]) @ written
    return np.concatenate(outputs, axis=1)


def recur_backward(x: Array, controls: Array, block: Recurrence, gradient: Array) -> list[Array]:
    """Returns the gradients of ``x`` and ``controls``. It takes the whole window as one run."""
    t, of_output = _terms(x, controls, block), _in_heads(gradient, block.heads)
    fading = _fading(t.steps, block)[1]
    weights = t.queries @ t.keys.swapaxes(2, 3) * fading
    written, unknown = t.strengths * t.values, t.values
    of_written = weights.swapaxes(2, 3) @ of_output
    of_keys: Array = np.zeros_like(t.keys)
    of_logs: Array = np.zeros_like(fading)
    if block.is_delta:
        undoing = _undoing(recall := _recall(t.keys, fading), t.strengths)
        written, of_written = undoing @ written, undoing.swapaxes(2, 3) @ of_written
        unknown = t.values - recall @ written
        of_recall = np.tril(-t.strengths * of_written @ written.swapaxes(2, 3), -1)
        of_logs, of_overlap = of_recall * recall, of_recall * fading
        of_keys = (of_overlap + of_overlap.swapaxes(2, 3)) @ t.keys
    of_weights = of_output @ written.swapaxes(2, 3)
    of_queries = of_weights * fading @ t.keys
    of_keys += (of_weights * fading).swapaxes(2, 3) @ t.queries
    of_values = t.strengths * of_written + block.skip[:, None, None] * of_output
    of_strengths = (of_written * unknown).sum(axis=-1, keepdims=True)
    of_logs += of_weights * weights
    net = of_logs.sum(axis=3) - of_logs.sum(axis=2)
    of_steps = (-block.rate[:, None] * np.cumsum(net[..., ::-1], axis=2)[..., ::-1])[..., None]

    slope = -np.expm1(-t.steps)  # Of softplus.
    if block.is_delta:
        of_controls = [of_strengths * t.strengths * (1 - t.strengths), of_steps * slope]
        of_queries = _across(of_queries, t.queries * block.key_dim**0.5) / t.lengths[0]
        of_keys = _across(of_keys, t.keys) / t.lengths[1]
    else:
        of_controls = [(of_strengths + of_steps) * slope]
    shared = (
        of.reshape(len(x), block.key_heads, -1, *of.shape[2:]).sum(axis=2)
        for of in (of_queries, of_keys)
    )
    of_x = np.empty_like(x)
    for piece, of in zip(block.pieces, [*shared, of_values], strict=True):
        of_x[..., piece] = _joined(of)
    return [of_x, np.concatenate(list(map(_joined, of_controls)), axis=-1)]


def _across(gradient: Array, unit: Array) -> Array:
    """A change along a vector does not survive its scaling to unit length."""
    return np.asarray(gradient - unit * (gradient * unit).sum(axis=-1, keepdims=True))
