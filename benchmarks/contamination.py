"""Time `audit env`'s contamination check: 10,000 rows against a file of 100,000, with copies planted among them."""

import itertools
import json
import random
import tempfile
import time
from pathlib import Path

from actionproof.audit.environments.checks.contamination import check_contamination
from actionproof.audit.environments.corpus import read_corpus

WORDS = [f"word{rank}" for rank in range(30_000)]
ZIPF_WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # cumulative

rng = random.Random(0)
texts = [rng.choices(WORDS, cum_weights=ZIPF_WEIGHTS, k=rng.randint(20, 80)) for _ in range(109_800)]
corpus, tasks = texts[:100_000], texts[100_000:]
tasks += corpus[:100] + [[*words[:10], "changed", *words[11:]] for words in corpus[100:200]]
with tempfile.TemporaryDirectory() as directory:
    file = Path(directory, "set.jsonl")
    file.write_text("".join(json.dumps({"question": " ".join(words)}) + "\n" for words in corpus))
    start_time = time.process_time()
    check = check_contamination(dict(enumerate(map(" ".join, tasks))), dict([read_corpus(str(file))]))
    print(f"{time.process_time() - start_time:.1f} CPU-seconds. Planted: 100 exact, 100 near. Found: {check.measures}")
