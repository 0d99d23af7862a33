"""Ways to move the values of a tensor with four axes, each with words that must describe it."""

import numpy as np


def cut(buffer, x):
    """What a program gets that reads the buffer as a dense tensor."""
    return buffer.ravel()[: x.size].reshape(x.shape)


def padded_rows(x, alignment=16, fill=0):
    room = (x.shape[-1] // alignment + 1) * alignment
    return cut(np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, room - x.shape[-1])], constant_values=fill), x)


def padded_planes(x):
    return padded_rows(x.reshape(*x.shape[:2], -1), 64).reshape(x.shape)


def blocked(x, block=4):
    full = np.pad(x, [(0, 0), (0, -x.shape[1] % block), (0, 0), (0, 0)])
    return cut(np.moveaxis(full.reshape(len(x), -1, block, *x.shape[2:]), 2, -1), x)


def read_with_padding(x):
    buffer = np.zeros((*x.shape[:-1], (x.shape[-1] // 8 + 1) * 8), x.dtype)
    buffer.flat[: x.size] = x
    return buffer[..., : x.shape[-1]]


def shifted(x):
    return np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 0)])[..., :-1, :-2]


def shuffled(x):
    return x.reshape(len(x), 2, -1, *x.shape[2:]).swapaxes(1, 2).reshape(x.shape)


FORMATS = {
    "padded rows": ("padded to", padded_rows),
    "padded planes": ("planes of", padded_planes),
    "blocks": ("NC1HWC2 with 4", blocked),
    "read with padding": ("padded to", read_with_padding),
}
MOVES = FORMATS | {
    "channels last": ("order [0, 2, 3, 1]", lambda x: cut(np.moveaxis(x, 1, -1), x)),
    "channels first": ("axes in the order", lambda x: np.moveaxis(x.reshape(np.moveaxis(x, 1, -1).shape), -1, 1)),
    "shift": ("shifted by 1 along axis 2, and shifted by 2 along axis 3", shifted),
    "rotation": ("rotated by 2 along axis 1", lambda x: np.roll(x, 2, 1)),
    "reversal": ("backwards along axis 2", lambda x: x[:, :, ::-1]),
    "shuffle": ("axis 1", shuffled),
    "two channels": ("order 0, 2, 1, 3 to", lambda x: x[:, [0, 2, 1, *range(3, x.shape[1])]]),
    "offset": ("offset of", lambda x: cut(np.append(np.zeros(3, x.dtype), x), x)),
    "odd stride": ("stride of axis", lambda x: cut(np.pad(x.reshape(-1, x.shape[-1]), [(0, 0), (0, 3)]), x)),
}
