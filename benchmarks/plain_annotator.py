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

    def unstretch(self, key: str) -> str:
        for words in (self.known, self.weights.words):
            for word in unstretched(key):
                if word in words:
                    return word
        return key

    def count(self, text: str) -> Counter:
        count = Counter()
        keys = []
        tokens = token_pattern().findall(text)
        forms = [classify_token(token) for token in tokens]
        between_sentences = True
        after_initial = False
        for index, (token, (shape, key, runs)) in enumerate(zip(tokens, forms, strict=True)):
            count[shape] += 1
            count["tokens"] += len(token) if shape == "emoticon" else 1
            letters = len(key) if shape in WORD_SHAPES else 0
            if letters:
                if runs:
                    key = self.unstretch(key)
                count[role_of(key, letters, runs)] += 1
                count.update(words=1, letters=letters, runs=runs)
                if between_sentences:
                    count["sentences"] += 1
                    if shape == "lower case":
                        count["lower-case openings"] += 1
                between_sentences = False
                if token in self.known:
                    key = token
            elif shape == "full stop":
                before_number = index + 1 < len(forms) and forms[index + 1].shape == "number"
                if not after_initial and not before_number:
                    between_sentences = True
            elif shape in ("exclamation", "question", "emoji", "emoticon"):
                between_sentences = True
            after_initial = letters == 1 or (letters == 2 and shape == "capitalised")
            count["word weights"] += self.weights.words.get(key, 0)
            keys.append(key)
        count.update(self.kinds_of_terms(keys))
        return count

    def kinds_of_terms(self, keys: list[str]) -> list[str]:
        """List the kind of the longest term at each token, unless it begins inside an earlier one."""
        kinds = []
        covered_until = 0
        for start in range(len(keys)):
            longest = ()
            for end in range(start + 1, len(keys) + 1):
                phrase = tuple(keys[start:end])
                if phrase not in self.starts:
                    break
                if phrase in self.kinds:
                    longest = phrase
            if longest:
                if start >= covered_until:
                    kinds.append(self.kinds[longest])
                covered_until = max(covered_until, start + len(longest))
        return kinds

    def formality(self, count: Counter) -> float:
        words = max(count["words"], 1)
        sentences = max(count["sentences"], 1)
        length = min(words / sentences, 40)
        pieces = max(sentences, count["words"] / 40)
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
            "abbrev": 10 * count["abbrev"] + count["abbrev?"] * (10 if count["abbrev"] else 0),
            "elong": 10 * count["runs"],
        }
        tokens = max(count["tokens"], MIN_TOKENS)
        levels = {dial: bisect_right(RATE_EDGES[dial], 10 * hits / tokens) for dial, hits in tenths.items()}
        formal = bisect_right(self.weights.edges, self.formality(count))
        if levels["emoji"] >= 2:
            formal = min(formal, 1)
        return (*levels.values(), formal)
