"""Writes the answers for the two worked examples of the docs: principal components, and Whisper's log-mel features.

usage: python scripts/oracle/examples.py     (needs numpy, transformers and sentence-transformers)
"""

import itertools
import json
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer
from transformers import WhisperFeatureExtractor

FIXTURES = Path(__file__).parents[2] / "tests/fixtures"

# A second of a rising tone with overtones, and noise. Repeated, it is also a recording of over 30 seconds.
time = np.arange(16_000) / 16_000
tone = sum(np.sin(2 * np.pi * k * (110 + 300 * time) * time) / k for k in range(1, 9))
audio = ((tone * np.sin(np.pi * time) * 0.3 + np.random.default_rng(0).normal(size=time.size) * 0.003) * 2**15).astype("int16")
short, long = (
    WhisperFeatureExtractor()(samples / np.float32(2**15), sampling_rate=16_000).input_features[0]
    for samples in (audio, np.tile(audio, 31))
)
frames = np.array([*range(0, 104, 2), 1500, 2998, 2999])
np.savez_compressed(FIXTURES / "log-mel.npz", audio=audio, frames=frames, short=short[:, frames], long=long[:, frames])

parts = [
    "Nurses Cats Pilots Children Robots Farmers Sailors Judges Wolves Poets".split(),
    "love fear sell paint study hide repair count forget steal".split(),
    "bread. violins. bridges. taxes. rain. engines. maps. roses. passwords. football.".split(),
]
texts = [" ".join(words) for words in itertools.product(*parts)]
embeddings = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(texts).astype("float64")
centered = embeddings - embeddings.mean(0)
_, s, vh = np.linalg.svd(centered, full_matrices=False)
components = vh[:2] * np.sign(vh[[0, 1], abs(vh[:2]).argmax(1)])[:, None]
answers = {"components": components, "points": centered @ components.T, "shares": s[:2] ** 2 / (s**2).sum()}
answers = {"parts": parts} | {key: value.round(7).flatten().tolist() for key, value in answers.items()}
(FIXTURES / "models/pca.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")
