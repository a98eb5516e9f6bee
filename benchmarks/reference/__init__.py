"""The reference results: how they are made, and the documentation's tables that quote them."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
REFERENCE = ROOT / "results" / "reference"
EARLIER = ROOT / "results" / "protocol-3"
"""The records of protocol 3. The docs quote them for the pieces that `REFERENCE` still lacks."""
