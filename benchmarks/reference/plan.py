"""The commands behind `results/reference`, in pieces. Each is an ordinary `python -m bench` one."""

from bench.defaults import CONTROL_ENCODING, CORE_ENCODINGS, PROFILES
from benchmarks.reference import declaration

KUAIRAND, MOVIES, MORE_MOVIES = "kuairand-pure-14-days", "ml-100k", "ml-1m"
BEAUTY, TOYS = "amazon-2014-beauty", "amazon-2014-toys-and-games"
CHECK_INS, NEWS = "foursquare-nyc-filtered", "ebnerd-demo"
WITH_LARGEST_GAINS = (CHECK_INS, "gowalla-cut")
"""The logs of the two tables on which a core encoding gains most. Both are at next-item."""
WITH_CURVES = (MORE_MOVIES, *WITH_LARGEST_GAINS)
CURVES = {"width": "width of the model", "window": "window", "data-size": "share of the users"}
"""The studies that draw a curve, each with the docs' name for the setting that it changes."""
MUSIC = "amazon-2014-digital-music"
WITH_PAGES = {
    "next-item": (MOVIES, MUSIC, TOYS, CHECK_INS, "email-eu-core"),
    "engagement": (MOVIES, MUSIC, TOYS, KUAIRAND, "ebnerd-demo-impressions"),
}
"""The logs for design in which about 1% of the events, or more, follow another of their page."""
WITH_CLEAR_GAINS = (
    *(MUSIC, CHECK_INS, NEWS),
    *("email-eu-core", "mathoverflow", "bay-area-bikes-2014"),
)
RHYTHM, NULL, HIDDEN, FORGETTING = "rhythm", "rhythm-null", "rhythm-hidden", "forgetting"

ROPE, SIREN, GAP, OURS = "rope", "siren-rope", "gap-embedding", "fade-rope-gap"
SINE_BRANCH, RELU_BRANCH, AUTHORS = "siren-rope-sine", "siren-rope-mlp", "siren-rope-authors"
DECLARED = (ROPE, SIREN, GAP, OURS)
ON_CONTROLS = (SIREN, "fade-rope", "hstu-bias", "spectral-rope")


def _listed(*names: str) -> str:
    return ",".join(names)


_TUNED = f"--profile {declaration.PROFILE} --trials {declaration.TRIALS}"
# Without `--trials 0`, the winners of the piece `declared` would be used.
_SUITE = "--profile suite --trials 0"
_PROBED = dict.fromkeys([*(log for log, _ in declaration.TABLES), CHECK_INS])
_SYNTHETIC = "--trials 0 --seeds 5 --tasks engagement"
_AS_PUBLISHED = (
    "--profile standard --trials 0 --seeds 1 --tasks next-item --encodings learned "
    "--set backbone=plain --set split=leave-one-out --set ties=file --set feed_forward=1 "
    "--set optimizer=adamw --set lr=0.003 --set encoding_lr=1 --set schedule=constant "
    "--set patience=5 --set negatives=8192"
)

PIECES = {
    "declared": [
        f"run {_TUNED} --seeds {declaration.SEEDS} --tasks {task} --datasets {_listed(*logs)} "
        f"--encodings {_listed(*DECLARED)}"
        for task, logs in declaration.LOGS_OF_TASK.items()
    ],
    "core": [f"run {_SUITE} --encodings {_listed(*CORE_ENCODINGS, CONTROL_ENCODING)}"],
    "leaders": [f"advise {_SUITE} --datasets {_listed(*PROFILES['suite'].datasets)}"],
    "every": [f"run {_SUITE}"],
    "backbones": ["ablate backbone --profile suite --seeds 1"],
    "curves": [
        f"ablate {study} --profile suite --tasks next-item --datasets {_listed(*WITH_CURVES)}"
        for study in CURVES
    ],
    "probes": [f"probe --datasets {_listed(*_PROBED)} --encodings {SIREN}"],
    "paper": [
        f"run --profile paper --trials 0 --seeds 5 --datasets {KUAIRAND} --tasks engagement "
        f"--encodings {_listed(ROPE, SIREN, AUTHORS)}",
        f"probe --datasets {KUAIRAND} --encodings {SIREN}",
        # With more seeds than the suite's, the other encodings would drop out of the ranking.
        f"ablate paper --profile suite --datasets {KUAIRAND}",
    ],
    "query-time": [
        f"ablate query-time --profile suite --datasets {_listed(*WITH_CLEAR_GAINS)} "
        f"--encodings {_listed(ROPE, SIREN, OURS)}"
    ],
    "controls": [
        f"run {_SYNTHETIC} --datasets {_listed(RHYTHM, NULL, HIDDEN, FORGETTING)} "
        f"--encodings {_listed(ROPE, *ON_CONTROLS)}",
        f"run {_SYNTHETIC} --datasets {HIDDEN} --encodings {_listed(SINE_BRANCH, RELU_BRANCH)}",
        f"ablate gate --seeds 5 --tasks engagement --datasets {RHYTHM} --encodings {ROPE}",
        f"probe --datasets {_listed(RHYTHM, NULL)} --encodings {SIREN}",
    ],
    "calibration": [
        f"run {_AS_PUBLISHED} --datasets {_listed(BEAUTY, TOYS)} --set layers=1 --set heads=1",
        f"run {_AS_PUBLISHED} --datasets {MOVIES}",
        f"run {_AS_PUBLISHED} --datasets {MORE_MOVIES} --set min_events=5 --set max_length=200",
    ],
}
