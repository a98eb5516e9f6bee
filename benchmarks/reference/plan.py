"""The commands behind `results/reference`, in pieces. Each is an ordinary `python -m bench` one."""

MOVIES, MUSIC, BEAUTY = "ml-100k", "amazon-2014-digital-music", "amazon-2014-beauty"
KUAIRAND, FOURSQUARE = "kuairand-pure-14-days", "foursquare-nyc-filtered"
RHYTHM, NULL, HIDDEN = "rhythm", "rhythm-null", "rhythm-hidden"

PROBED = (RHYTHM, NULL, FOURSQUARE, KUAIRAND)
SEEDS = 5

PROTOCOL = {"backbone": "plain", "tied_labels": "visible", "placebo_span": "own"}
"""What every command sets, since the committed results were made so."""
RIVALS = "smoothed-rates,popularity,markov"
COMPARED = (
    *("rope", "siren-rope", "sinusoidal", "learned", "t5-bias"),
    *("time2vec", "hstu-bias", "to-rope", "clock-rope", "spectral-rope"),
)
"""The core encodings that the committed results hold: all but `fade-rope`."""

_CORE = ",".join(COMPARED)
_FIVE = f"--seeds {SEEDS}"
_UNTUNED = f"run --trials 0 {_FIVE}"  # or the winners of the piece `tuned` would be used
_PUBLISHED = (
    "run --profile standard --trials 0 --seeds 1 --tasks next-item --encodings learned "
    "--set split=leave-one-out --set ties=file --set feed_forward=1"
)

PIECES = {
    "calibration": [
        f"{_PUBLISHED} --datasets {BEAUTY} --set layers=1 --set heads=1",
        f"{_PUBLISHED} --datasets {MOVIES} --set min_events=0",
    ],
    "defaults": [f"{_UNTUNED} --datasets {MOVIES},{MUSIC}"],
    "core": [
        f"{_UNTUNED} --datasets {RHYTHM},{NULL},{HIDDEN} --tasks engagement --encodings {_CORE}",
        f"{_UNTUNED} --datasets {FOURSQUARE} --tasks next-item --encodings {_CORE}",
        f"{_UNTUNED} --datasets {KUAIRAND} --tasks engagement --encodings {_CORE}",
    ],
    "primary": [f"ablate benchmarks/reference/primary.toml --seeds 20 --datasets {KUAIRAND}"],
    "claims": [
        f"{_UNTUNED} --datasets {RHYTHM},{NULL} --tasks engagement --encodings rope,siren-rope",
        f"{_UNTUNED} --datasets {FOURSQUARE} --tasks next-item "
        "--encodings rope,siren-rope,time-features",
        f"ablate placebo {_FIVE} --datasets {KUAIRAND} --tasks engagement --encodings siren-rope",
        f"ablate paper {_FIVE} --datasets {MOVIES},{KUAIRAND}",
        f"ablate placebo {_FIVE} --datasets {RHYTHM} --tasks engagement --encodings siren-rope",
        f"ablate placebo {_FIVE} --datasets {FOURSQUARE} --tasks next-item --encodings siren-rope",
        f"ablate query-time {_FIVE} --datasets {FOURSQUARE},{RHYTHM} --encodings siren-rope",
        f"{_UNTUNED} --datasets {HIDDEN} --tasks engagement "
        "--encodings rope,siren-rope,siren-rope-sine,siren-rope-mlp,spectral-rope",
        f"ablate gate {_FIVE} --datasets {RHYTHM} --tasks engagement --encodings rope",
        f"probe --datasets {RHYTHM} --tasks engagement --encodings siren-rope",
        f"probe --datasets {FOURSQUARE} --encodings siren-rope",
    ],
    "tuned": [f"run --trials 10 {_FIVE} --datasets {MOVIES} --encodings {_CORE}"],
    "studies": [
        f"ablate order {_FIVE} --datasets {MOVIES} --tasks next-item",
        f"ablate sensitivity {_FIVE} --datasets {RHYTHM} --tasks engagement --encodings siren-rope",
        f"ablate length {_FIVE} --datasets {MOVIES} --tasks next-item",
    ],
}
