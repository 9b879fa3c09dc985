"""An explanation as lines for a terminal, each with its colour."""

import textwrap
from collections.abc import Iterator

from gpunode.formats.terminal import printable
from gpunode.report.render.text import SEVERITY_COLOURS, Line
from gpunode.rules.explain.ranking import Cause, Explanation

IN_FULL = 3
DOCTOR = "`gpunode doctor HOST` (or `@local`) examines the host itself, and changes nothing."
_LABEL_WIDTH = 15


def lines(explanation: Explanation, width: int | None) -> list[Line]:
    """Return the explanation's lines. Without a width nothing is wrapped, so grep finds whole sentences."""
    return [(printable(line), colour) for line, colour in _parts(explanation, width)]


def _parts(explanation: Explanation, width: int | None) -> Iterator[Line]:
    causes = explanation.causes
    if explanation.suggestions and not explanation.is_vague:
        yield "No rule has that id. Did you mean:", "yellow"
        yield from ((f"  {name}", None) for name in explanation.suggestions)
        return
    if explanation.is_vague and not causes:
        yield (
            "No known cause: that error has many possible causes, and nothing in the text is about GPUs.",
            "yellow",
        )
        yield (
            "If the error began after a change to the GPU set-up, run `gpunode explain ID` for these rules:",
            None,
        )
        yield from ((f"  {name}", None) for name in explanation.suggestions)
    elif explanation.is_vague:
        yield "That error has many causes, and these are only the ones that gpunode knows.", "yellow"
        yield "", None
    elif not causes:
        yield "No known cause: the text has none of the errors that gpunode knows.", "yellow"
        yield "If a container lacks its GPU, paste the error of the container or of the device plugin.", None
    in_full = sum(cause.is_vague == explanation.is_vague for cause in causes[:IN_FULL])
    for number, cause in enumerate(causes[:in_full], start=1):
        rule = cause.rule
        prefix = f"{number}. " if len(causes) > 1 else ""
        yield f"{prefix}{rule.id} ({rule.severity})", SEVERITY_COLOURS[rule.severity]
        for label, text, colour in _details(cause):
            yield from ((line, colour) for line in _labelled(label, text, width))
        yield "", None
    if rest := causes[in_full:]:
        yield "Less likely (`gpunode explain ID` says more):", None
        for number, cause in enumerate(rest, start=in_full + 1):
            yield f"{number}. {cause.rule.id}", None
            yield from ((line, None) for line in _labelled("How to tell", cause.rule.sign, width))
        yield "", None
    yield DOCTOR, None


def _details(cause: Cause) -> Iterator[tuple[str, str, str | None]]:
    rule = cause.rule
    yield "Cause", rule.meaning, None
    yield from (("Matched", text, "green") for text in cause.matched)
    yield "Also seen", ", ".join(cause.hints), "green"
    if not cause.matched:
        yield "Breaks", rule.breaks, None
        yield from (("Shows as", symptom, None) for symptom in rule.symptoms)
        yield from (("May show as", symptom, None) for symptom in rule.vague_symptoms)
    yield "How to tell", rule.sign, None
    yield "Remedy", rule.remedy, None
    yield "Avoid", rule.avoid, "yellow"
    fixes = f"on request, with gpu_fix={rule.id}" if rule.fixed == "on request" else rule.fixed
    yield "Apply fixes", fixes, None


def _labelled(label: str, text: str, width: int | None) -> list[str]:
    head = f"  {label}:".ljust(_LABEL_WIDTH)
    if not text or width is None:
        return [head + text] if text else []
    return textwrap.wrap(
        text,
        max(width, 2 * _LABEL_WIDTH),
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )
