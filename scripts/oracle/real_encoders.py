"""Records what sentence-transformers 6 and transformers 5 answer for the real encoders of tests/models. From the root:

python scripts/oracle/real_encoders.py > tests/fixtures/models/encoders.json
"""

import base64
import json

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import pipeline

EMBEDDERS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2"]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = [
    "",
    "a",
    "query: How do I keep basil alive on a windowsill?",
    "Un café près de la rivière, naïve façade. 川のそばの猫 🐈",
    "for (let i = 0; i < 1024; i++) total += x[i] ** 2; // ²½ ٣٤",
    "私は𠮷田です ΚΑΛΟΣ ΚΟΣΜΟΣ",
    " ".join(f"On day {day} the ferry left the harbour late." for day in range(70)),
]
QUERY = "How often should I water basil?"
PASSAGES = [
    "Basil II ruled the Byzantine Empire from 976 to 1025.",
    "Water basil every two or three days, whenever the top of the soil feels dry.",
    "The ferry leaves twice a day, and often late.",
    "Pesto is made of basil, pine nuts, garlic and olive oil.",
    "Most herbs in pots need water more often in summer.",
]
REVIEWS = ["A warm, funny film that I would gladly see again.", "Two hours that I will never get back.", "It is a film.", ""]


def floats(values):
    return base64.b64encode(values.tobytes()).decode()


ranked = CrossEncoder(RERANKER, activation_fn=torch.nn.Identity()).rank(QUERY, PASSAGES)
expected = {
    "texts": TEXTS,
    "embeddings": {name: floats(SentenceTransformer(name).encode(TEXTS, batch_size=1)) for name in EMBEDDERS},
    "query": QUERY,
    "passages": PASSAGES,
    "ranked": [{"index": int(row["corpus_id"]), "score": float(row["score"])} for row in ranked],
    "reviews": REVIEWS,
    "classified": pipeline("text-classification", CLASSIFIER, top_k=None)(REVIEWS),
}
print(json.dumps(expected, ensure_ascii=False))
