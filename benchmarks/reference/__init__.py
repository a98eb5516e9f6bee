"""The reference results: how they are made, and the documentation's tables that quote them."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "results" / "reference"
