"""Numbers, intervals and gains as text, for a table's cell or for a sentence."""

import math
from collections.abc import Mapping

from bench.results.statistics import ALPHA, Estimate


def number(value: float | None, style: str = ".4f") -> str:
    return "" if value is None or math.isnan(value) else format(value, style)


def assignments(values: Mapping[str, object], style: str, separator: str) -> str:
    """Like `lr=0.01 depth=2`. `style` is for floats."""
    shown = (f"{k}={v:{style}}" if isinstance(v, float) else f"{k}={v}" for k, v in values.items())
    return separator.join(shown)


def interval(estimate: Estimate | None, style: str) -> str:
    if not estimate or math.isnan(estimate.error):
        return ""
    return "[{}, {}]".format(*(number(end, style) for end in estimate.interval))


def verdict_mark(verdict: str) -> str:
    return verdict if verdict in ("better", "worse") else ""


def gain_text(gain: Estimate | None, verdict: str = "") -> str:
    """Like `+3.42% ± 1.20% better`."""
    if not gain:
        return ""
    reach = number(gain.reach, ".2%")
    parts = number(gain.mean, "+.2%"), reach and f"± {reach}", verdict_mark(verdict)
    return " ".join(filter(None, parts))


def p_value_text(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else number(p_value, ".3f")


def gain_in_words(
    gain: float, ends: tuple[float, float], alpha: float = ALPHA, over: str = ""
) -> str:
    """Return a gain for a sentence, as in `+3.42% (95% interval +2.22% to +4.62%)`.

    `over` names what the interval is taken over. An unknown interval is left out.
    """
    low, high = ends
    if math.isnan(low):
        return f"{gain:+.2%}"
    name = f"{100 * (1 - alpha):.4g}% interval" + (f" over {over}" if over else "")
    return f"{gain:+.2%} ({name} {low:+.2%} to {high:+.2%})"
