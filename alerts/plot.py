"""A small picture of a divergence: loss and gradient norm on logarithmic scales, with the rollback marked."""

import io
import math
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from .message import Point

_WIDTH, _PANEL, _LEFT, _MARGIN = 640, 170, 64, 22


def divergence(points: Sequence[Point], rollback: int | None) -> bytes:
    image = Image.new("RGB", (_WIDTH, 2 * _PANEL + _MARGIN), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    first, last = min(points[0][0], points[0][0] if rollback is None else rollback), points[-1][0]

    def x_of(step: int) -> float:
        return _LEFT + (step - first) / max(last - first, 1) * (_WIDTH - _LEFT - _MARGIN)

    for panel, name in enumerate(("loss", "gradient norm")):
        top, bottom = panel * _PANEL + _MARGIN, (panel + 1) * _PANEL - 4
        values = [(point[0], value) for point in points if (value := point[panel + 1]) is not None]
        curve = [(step, math.log10(value)) for step, value in values if 0 < value < math.inf]
        draw.rectangle((_LEFT, top, _WIDTH - _MARGIN, bottom), outline="#cccccc")
        draw.text((_LEFT, top - 4), name, "black", font, anchor="ls")
        if curve:
            low = min(y for _, y in curve)
            high = min(max(low + 1, *(y for _, y in curve)), low + 6)  # the start of the climb must stay visible
            line = [(x_of(step), bottom - (min(y, high) - low) / (high - low) * (bottom - top)) for step, y in curve]
            draw.line(line, "#1f77b4", 2)
            for y, level in ((top + 6, high), (bottom - 6, low)):
                draw.text((_LEFT - 5, y), f"{10 ** min(level, 308):.2g}", "#555555", font, anchor="rm")
        broken = next((step for step, value in values if not math.isfinite(value)), None)
        for step, label, colour in ((rollback, f"back to step {rollback}", "#2ca02c"), (broken, "NaN", "#d62728")):
            if step is not None:
                draw.line((x_of(step), top, x_of(step), bottom), colour, 2)
                to_the_right = x_of(step) < _WIDTH / 3
                place = x_of(step) + (5 if to_the_right else -5), top + (30 if label == "NaN" else 12)
                draw.text(place, label, colour, font, anchor="lm" if to_the_right else "rm")
    for step, anchor in ((first, "la"), (last, "ra")):
        draw.text((x_of(step), 2 * _PANEL), f"step {step}", "#555555", font, anchor=anchor)
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()
