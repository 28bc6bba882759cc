"""ICC profiles of matrices and curves, built from their published primaries."""

import struct

import numpy as np

#: A colour inside sRGB's gamut, whose numbers differ clearly from one space to another.
IN_P3 = (200, 90, 70)

_D65, _D50 = (0.3127, 0.3290), (0.3457, 0.3585)
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)
PRIMARIES = {
    "srgb": [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)],
    "p3": [(0.68, 0.32), (0.265, 0.69), (0.15, 0.06)],
    "adobe": [(0.64, 0.33), (0.21, 0.71), (0.15, 0.06)],
}


def _xyz(x, y):
    return np.array([x / y, 1, (1 - x - y) / y])


def _to_xyz(space):
    columns = np.column_stack([_xyz(*primary) for primary in PRIMARIES[space]])
    return columns * np.linalg.solve(columns, _xyz(*_D65))


def _linear(space, values):
    if space == "adobe":
        return values ** (563 / 256)
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def in_srgb(space, colour):
    """By the closed form, with no colour library."""
    linear = np.linalg.solve(
        _to_xyz("srgb"), _to_xyz(space) @ _linear(space, np.array(colour) / 255)
    )
    return 255 * (1.055 * linear ** (1 / 2.4) - 0.055)


def _fixed(values):
    return b"".join(struct.pack(">i", round(65536 * value)) for value in values)


def profile(space):
    gains = np.diag(_BRADFORD @ _xyz(*_D50) / (_BRADFORD @ _xyz(*_D65)))
    matrix = np.linalg.solve(_BRADFORD, gains @ _BRADFORD @ _to_xyz(space))
    table = np.rint(65535 * _linear(space, np.linspace(0, 1, 1024))).astype(">u2")
    tags = {b"wtpt": b"XYZ \0\0\0\0" + _fixed(_xyz(*_D50))}
    for channel, column in zip((b"r", b"g", b"b"), matrix.T, strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + _fixed(column)
        tags[channel + b"TRC"] = b"curv\0\0\0\0" + struct.pack(">I", len(table)) + table.tobytes()
    index, data, start = struct.pack(">I", len(tags)), b"", 132 + 12 * len(tags)
    for name, content in tags.items():
        index += name + struct.pack(">II", start + len(data), len(content))
        data += content
    size, kinds = struct.pack(">I4xI", start + len(data), 0x02100000), b"mntrRGB XYZ "
    header = size + kinds + bytes(12) + b"acsp" + bytes(28) + _fixed((0.9642, 1, 0.8249))
    return header.ljust(128, b"\0") + index + data
