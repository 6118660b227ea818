"""The annotator as one would first write it: plain Python, a document at a time.

It is the yardstick for speed, and an independent check on the array arithmetic. It shares the token pattern, the word
classes and the weights with the package, and none of the counting or scoring.
"""

import math
from bisect import bisect_right
from collections import Counter

from regdial.dials.annotator import Annotator
from regdial.dials.register import MIN_TOKENS, RATE_EDGES
from regdial.dials.tally import role_of
from regdial.dials.words import WORD_SHAPES, classify_token, token_pattern, unstretched


class PlainAnnotator:
    def __init__(self, annotator: Annotator) -> None:
        self.weights = annotator.weights
        self.kinds: dict[tuple[str, ...], str] = {}
        for headwords_first in (slice(1), slice(1, None)):
            for term in annotator.terms:
                for spelling in term.spellings()[headwords_first]:
                    self.kinds.setdefault(spelling, term.kind)
        self.starts = {spelling[:n] for spelling in self.kinds for n in range(1, len(spelling) + 1)}
        self.known = {key for spelling in self.kinds for key in spelling}

    def count(self, text: str) -> Counter:
        count, keys, opening = Counter(), [], True
        tokens = token_pattern().findall(text)
        looks = [classify_token(token) for token in tokens]
        initial = False
        for at, (token, (shape, key, runs)) in enumerate(zip(tokens, looks, strict=True)):
            count[shape] += 1
            count["tokens"] += len(token) if shape == "emoticon" else 1
            letters = len(key) if shape in WORD_SHAPES else 0
            if letters:
                if runs:
                    known = (self.known, self.weights.words)
                    key = next((word for words in known for word in unstretched(key) if word in words), key)
                count[role_of(key, letters, runs)] += 1
                count.update(words=1, letters=letters, runs=runs, sentences=opening)
                count["lower-case openings"] += opening and shape == "lower case"
                key, opening = token if token in self.known else key, False
            elif shape == "full stop":
                opening |= not initial and (at + 1 == len(looks) or looks[at + 1].shape != "number")
            else:
                opening |= shape in ("exclamation", "question", "emoji", "emoticon")
            initial = letters == 1 or (letters == 2 and shape == "capitalised")
            count["word weights"] += self.weights.words.get(key, 0)
            keys.append(key)
        reach = 0
        for start in range(len(keys)):
            end, kind, longest = start + 1, None, 0
            while end <= len(keys) and (phrase := tuple(keys[start:end])) in self.starts:
                if phrase in self.kinds:
                    kind, longest = self.kinds[phrase], end
                end += 1
            if kind and start >= reach:
                count[kind] += 1
            reach = max(reach, longest)
        return count

    def formality(self, count: Counter) -> float:
        words, sentences = max(count["words"], 1), max(count["sentences"], 1)
        length, pieces = min(words / sentences, 40), max(sentences, count["words"] / 40)
        worth = 1 / (pieces * math.sqrt(count["words"] / pieces + 4))
        closed = count["full stop"] or count["exclamation"] or count["question"]
        values = {
            "base": 1,
            "sentence length": math.sqrt(length) / 4 - 1,
            "short sentences": 1 / math.sqrt(length) - 1 / 4,
            "word length": min((count["letters"] + 9) / (words + 2), 7) - 4.5,
            "lower-case openings": count["lower-case openings"] / sentences,
            "no closing mark": 0 if closed else min(max(2 - words / 12, 0), 1),
            "ellipsis": min((max(count["full stop"] - sentences - 1, 0) + count["ellipsis"]) * worth, 0.5),
            "stretched letters": min(count["runs"] * worth, 1),
            "emoji": min((count["emoji"] + count["emote"]) * worth, 1),
        }
        score = count["word weights"] * worth / 1000
        for name, weight in self.weights.signals.items():
            score += weight * (values[name] if name in values else min(count[name] * worth, 1))
        return min(max(round(score, 9), 0), 1)

    def levels(self, text: str) -> tuple[int, ...]:
        count = self.count(text)
        tenths = {
            "slang": 10 * count["slang"] + count["slang?"] * (10 if count["slang"] else 3),
            "emoji": 10 * (count["emoji"] + count["emote"]),
            "abbrev": 10 * (count["abbrev"] + count["abbrev?"] * bool(count["abbrev"])),
            "elong": 10 * count["runs"],
        }
        levels = [
            bisect_right(RATE_EDGES[d], 10 * hits / max(count["tokens"], MIN_TOKENS)) for d, hits in tenths.items()
        ]
        formal = bisect_right(self.weights.edges, self.formality(count))
        return (*levels, min(formal, 1) if levels[1] >= 2 else formal)
