"""Times llama.cpp. Each line of input asks for one measurement, and each line of output is its microseconds."""

import functools
import json
import sys
import time

from llama_cpp import Llama

DECODED = 32


@functools.lru_cache(maxsize=2)
def load(path, threads, flash):
    return Llama(path, n_ctx=2048, n_threads=threads, n_threads_batch=threads, flash_attn=flash, verbose=False)


def measure(flash, path, task, tokens, threads):
    model, prompt = load(path, threads, flash), range(1000, 1000 + tokens)
    if task == "decode":
        # eval() drops what the cache holds past n_tokens.
        model.n_tokens = min(model.n_tokens, tokens)
        model.eval(list(prompt[model.n_tokens :]))
        calls = [[2000 + step] for step in range(DECODED)]
    else:
        model.reset()
        calls = [list(prompt)]
    start = time.perf_counter()
    for ids in calls:
        model.eval(ids)
    return 1e6 * (time.perf_counter() - start) / len(calls)


for line in sys.stdin:
    print(min(measure(flash, **json.loads(line)) for flash in [False, True]), flush=True)
