"""Draws the README's chart: steps per second as multiples of TensorFlow's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

COLOURS = {"tensord none": "#0969da", "tensord sync": "#54aeff"}
PEER_COLOUR = "#8c959f"
LABELS = {"tensord none": "tensord, in memory", "tensord sync": "tensord, every step on disk"}
LEFT, PANEL, TOP, ROW = 190, 200, 56, 26


def draw(rates: Mapping[str, Sequence[float]], titles: Sequence[str]) -> str:
    """An SVG with a panel for each title."""
    names = [*COLOURS, *(name for name in rates if not name.startswith("tensord"))]
    ratios = {n: [a / b for a, b in zip(rates[n], rates["TensorFlow"], strict=True)] for n in names}
    scale = (PANEL - 55) / max(map(max, ratios.values()))
    width, height = LEFT + PANEL * len(titles), TOP + ROW * len(names) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
        '<text x="10" y="22" font-weight="bold">'
        "Training steps per second, against TensorFlow's server</text>",
    ]
    parts += [f'<text x="{LEFT + PANEL * i}" y="46">{t}</text>' for i, t in enumerate(titles)]
    for row, name in enumerate(names):
        y = TOP + ROW * row
        label = LABELS.get(name, name)
        parts.append(f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{label}</text>')
        for panel, ratio in enumerate(ratios[name]):
            x, length = LEFT + PANEL * panel, round(ratio * scale)
            colour = COLOURS.get(name, PEER_COLOUR)
            parts.append(f'<rect x="{x}" y="{y}" width="{length}" height="19" fill="{colour}"/>')
            parts.append(f'<text x="{x + length + 5}" y="{y + 14}">{ratio:.1f}x</text>')
    return "\n".join([*parts, "</svg>", ""])
