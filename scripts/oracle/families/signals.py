"""Complex and short-time Fourier transforms."""

import torch

from cases import BAD_DIM, BAD_SIZE, Near, accumulated
from dtypes import DTYPES, F16, F32, F64, FLOATS, I32, floating, promote
from inputs import draw


def parts_of(signal):
    signal = {"real": signal} if torch.is_tensor(signal) else signal
    real = signal["real"]
    imag = signal.get("imag", torch.zeros_like(real))
    if real.shape != imag.shape:
        raise ValueError("the parts differ in shape")
    return torch.complex(real.to(F64), imag.to(F64)), floating(promote(real.dtype, imag.dtype))


def spectrum(exact, dtype, magnitude):
    return {part: accumulated(getattr(exact, part), dtype, magnitude) for part in ("real", "imag")}


def complex_transform(function, divides):
    def reference(signal, dim=-1, n=None):
        values, dtype = parts_of(signal)
        exact = function(values, n, dim)
        return spectrum(exact, dtype, values.abs().sum(dim) * (2 / exact.size(dim) if divides else 1))

    return reference


def framing(size, hop, window):
    length = size if window is None else window.numel()
    return size, hop, length, torch.ones(size, dtype=F64) if window is None else window.to(F64)


def stft(x, size, hop=None, window=None, **options):
    signals = x.to(F64).flatten(0, -2) if x.dim() > 2 else x.to(F64)
    arguments = framing(size, hop, window)
    exact = torch.stft(signals, *arguments, return_complex=True, **options)
    magnitude = signals.abs().max() * arguments[-1].abs().sum()
    return spectrum(exact.reshape(*x.shape[:-1], *exact.shape[-2:]), floating(x.dtype), magnitude)


def istft(signal, size, hop=None, window=None, **options):
    values, dtype = parts_of(signal)
    exact = torch.istft(values.flatten(0, -3) if values.dim() > 3 else values, *framing(size, hop, window), **options)
    return accumulated(exact.reshape(*values.shape[:-2], -1), dtype, max(values.abs().max(), exact.abs().max()), 16)


def hann_window(n, periodic=True, dtype=F32):
    return Near(torch.hann_window(n, periodic, dtype=F64).to(dtype), 1, 1e-15)


def pair(dtype, shape):
    return {"real": draw(dtype, shape), "imag": draw(dtype, shape, 1)}


def record_complex(call):
    for dtype in DTYPES:
        call(pair(dtype, [2, 6]))
    for shape in ([1], [2], [3], [16], [67], [128], [5, 12], [2, 3, 7]):
        call(pair(F32, shape))
        call(draw(F32, shape))
    for dim in (0, 1, -3):
        call(pair(F32, [5, 4, 3]), dim)
    for n in (1, 4, 7, 12):
        call(pair(F32, [2, 7]), -1, n=n)
    call({"real": draw(F32, [5])})
    call({"real": draw(F16, [5]), "imag": draw(F64, [5], 1)})
    call.fails("shape", {"real": draw(F32, [4]), "imag": draw(F32, [5])})
    call.fails(BAD_DIM, pair(F32, [4]), 1)
    call.fails(BAD_DIM, pair(F32, []))
    call.fails(BAD_SIZE, pair(F32, [0]))
    call.fails(BAD_SIZE, pair(F32, [4]), -1, n=0)
    call.refuses("value", {"imag": draw(F32, [4])})


FRAMINGS = [
    (8, {}),
    (8, {"hop": 3}),
    (8, {"hop": 8, "center": False}),
    (9, {"hop": 2, "window": torch.hann_window(9)}),
    (16, {"window": torch.hann_window(16), "normalized": True}),
    (16, {"hop": 4, "window": torch.hann_window(11, dtype=F64)}),
    (12, {"hop": 5, "window": torch.hamming_window(12), "center": False}),
    (1, {"hop": 1, "center": False}),
]


def record_stft(call):
    for dtype in DTYPES:
        call(draw(dtype, [13]), 4, hop=3)
    for size, options in FRAMINGS:
        call(draw(F32, [37]), size, **options)
    for pad_mode in ("constant", "replicate", "circular"):
        call(draw(F32, [2, 11]), 8, pad_mode=pad_mode)
    call(draw(F32, [2, 3, 11]), 6, hop=9)
    call(draw(F32, [5]), 8)
    call(draw(F32, [700]), 400, hop=160, window=torch.hann_window(400))
    x = draw(F32, [12])
    call.fails("shape", draw(F32, []), 4)
    call.fails("shape", draw(F32, [4]), 8)
    call.fails("shape", x, 16, center=False)
    call.fails("shape", x, 4, window=draw(F32, [5]))
    call.fails("shape", x, 4, window=draw(F32, [2, 2]))
    call.fails("value", x, 0)
    call.fails("value", x, 3)
    call.fails("value", x, 4, hop=0)


def record_istft(call):
    for dtype in DTYPES:
        call(pair(dtype, [3, 4]), 4, hop=3)
    for size, options in FRAMINGS:
        call(pair(F32, [size // 2 + 1, 6]), size, **options)
    for shape in ([2, 5, 4], [2, 3, 5, 2]):
        call(pair(F32, shape), 8)
    for length in (1, 9, 13, 30):
        call(pair(F32, [5, 6]), 8, length=length)
    x = pair(F32, [5, 6])
    call.fails("shape", x, 16)
    call.fails("shape", pair(F32, [5]), 8)
    call.fails("shape", pair(F32, [5, 0]), 8)
    call.fails("value", x, 8, hop=9)
    call.fails("value", x, 8, hop=0)
    call.fails("value", x, 8, window=torch.hann_window(8), center=False)
    call.fails("value", x, 8, window=torch.hann_window(8), hop=8)


def record(fixture):
    record_complex(fixture.operator("fft", complex_transform(torch.fft.fft, False)))
    record_complex(fixture.operator("ifft", complex_transform(torch.fft.ifft, True)))
    record_stft(fixture.operator("stft", stft))
    record_istft(fixture.operator("istft", istft))
    call = fixture.operator("hannWindow", hann_window)
    for n in (0, 1, 2, 5, 400):
        call(n)
        call(n, periodic=False)
    for dtype in FLOATS:
        call(7, dtype=dtype)
    call.fails("value", -1)
    call.refuses("dtype", 4, dtype=I32)
