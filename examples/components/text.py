"""Components that measure and summarise English text, with no model."""

import re
from collections import Counter
from typing import ClassVar

from node_engine import Component, emit, log

COMMON = set(
    re.findall(
        r"\w+",
        """about after all also and any are been before but can does each every for from has have how into its may
        more must not one only other our out than that the their them then there these they this those too two use
        was were what when where which while who will with without would you your""",
    )
)
SAMPLE = ["A flow is a list of steps.", "The steps of a flow share one context.", "That is all."]


def words(text):
    return re.findall(r"[^\W\d_]+(?:['-][^\W\d_]+)*", text.lower())


def terms(text):
    return [word for word in words(text) if len(word) > 2 and word not in COMMON]


def syllables(word):
    return max(1, len(re.findall(r"[aeiouy]+", re.sub(r"(?<=[^l])e$", "", word))))


class SplitSentences(Component):
    """Finds the sentences of plain text or Markdown, leaving out code, tables and headings."""

    default_config: ClassVar = {"source": "text"}
    writes_to = "sentences"
    sample_input: ClassVar = {"context": {"text": " ".join(SAMPLE)}}

    def execute(self, flow, component):
        text = flow.context.get(component.config["source"])
        if not isinstance(text, str):
            raise ValueError(f"context.{component.config['source']} must be text.")
        prose = re.sub(r"(?m)^(#|\||    ).*", "", "\n".join(text.split("```")[::2]))
        prose = re.sub(r"\]\([^()]*\)|[`*\[]", "", prose)
        pieces = (" ".join(piece.split()) for piece in re.split(r"(?<=[.!?])\s+|\n\r?\n|\n- ", prose))
        flow.context["sentences"] = [piece for piece in pieces if words(piece)]
        log(f"Found {len(flow.context['sentences'])} sentences.")


class Readability(Component):
    """Gives the Flesch reading ease, where 60 and over is plain English, and finds the longest sentence."""

    reads_from, writes_to = "sentences", "readability"
    sample_input: ClassVar = {"context": {"sentences": SAMPLE}}

    def execute(self, flow, component):
        sentences = flow.context["sentences"]
        found = words(" ".join(sentences))
        ease = 206.835 - 1.015 * len(found) / len(sentences) - 84.6 * sum(map(syllables, found)) / len(found)
        longest = max(sentences, key=lambda sentence: len(words(sentence)))
        flow.context["readability"] = {"words": len(found), "ease": round(ease), "longest_sentence": longest}
        log(f"Measured {len(found)} words.", "debug")


class Keywords(Component):
    """Lists the most frequent words, other than the common ones."""

    default_config: ClassVar = {"count": 5}
    reads_from, writes_to = "sentences", "keywords"
    sample_input: ClassVar = {"context": {"sentences": SAMPLE}, "config": {"count": 2}}

    def execute(self, flow, component):
        counts = Counter(terms(" ".join(flow.context["sentences"])))
        flow.context["keywords"] = [word for word, _ in counts.most_common(component.config["count"])]
        emit("keywords", flow.context["keywords"])


class Summarize(Component):
    """Picks the sentences that hold the most keywords, and keeps them in their order."""

    default_config: ClassVar = {"count": 2}
    reads_from, writes_to = ("sentences", "keywords"), "summary"
    sample_input: ClassVar = {"context": {"sentences": SAMPLE, "keywords": ["flow", "steps"]}}

    def execute(self, flow, component):
        sentences, keywords = flow.context["sentences"], set(flow.context["keywords"])
        ranked = sorted(range(len(sentences)), key=lambda n: -len(keywords.intersection(words(sentences[n]))))
        flow.context["summary"] = " ".join(sentences[n] for n in sorted(ranked[: component.config["count"]]))
