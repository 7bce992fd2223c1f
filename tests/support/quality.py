"""met-bench quality on tiny models, and the same figures by NumPy."""

import json
import subprocess

import numpy as np
from support.server import clean_environment

BOS, IM_START, IM_END = 256, 257, 258
TEXT = "Größe 5 € costs more.\n\nThe quick brown fox jumps over the lazy dog, twice. " * 3 + "End"


def windows_of(text, size):
    """The tiny tokenizer has a token per byte, and adds BOS."""
    data = list(text.encode())
    return [[BOS, *data[at : at + size - 1]] for at in range(0, len(data), size - 1)]


class Quality:
    """Runs in `folder`. A model is a tiny one's name, or an absolute path."""

    def __init__(self, build, folder):
        self.build, self.folder, self.tiny = build, folder, build / "tests/tiny"

    def command(self, *flags, model="llama", data="-"):
        start = [self.build / "bin/met-bench", "quality", self.tiny / model, "--data", data]
        return [*start, "--threads", "1", *map(str, flags)]

    def run(self, text, *flags, status=0, **where):
        done = subprocess.run(
            self.command(*flags, **where),
            input=text if isinstance(text, bytes) else text.encode(),
            capture_output=True,
            cwd=self.folder,
            env=clean_environment(),
        )
        assert done.returncode == status, done.stderr
        return done

    def __call__(self, text, *flags, **where):
        return json.loads(self.run(text, "--json", *flags, **where).stdout)["results"][0]

    def refusal(self, status, text, *flags, **where):
        done = self.run(text, *flags, status=status, **where)
        assert not done.stdout
        return done.stderr.decode()

    def log_probabilities(self, windows, *flags, model="llama"):
        """[predicted token][vocabulary], from the logits driver."""
        rows = []
        for window in windows:
            driver = [self.build / "tests/drivers/logits", "-q", "-m", self.tiny / model, *flags]
            raw = subprocess.check_output([*driver, *map(str, window)], env=clean_environment())
            rows.append(np.frombuffer(raw, "<f4").reshape(len(window), -1)[:-1])
        logits = np.concatenate(rows).astype(np.float64)
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def perplexity(log_probabilities, windows):
    targets = [token for window in windows for token in window[1:]]
    return np.exp(-log_probabilities[np.arange(len(targets)), targets].mean())
