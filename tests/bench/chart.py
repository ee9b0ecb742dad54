"""Draws how far each of several rolls had got at any time, as SVG."""

import math
from html import escape

WIDTH, HEIGHT = 720, 340
LEFT, RIGHT, TOP, BOTTOM = 56, 690, 44, 290
# These stay apart for readers who cannot tell red from green.
COLOURS = ["#0072b2", "#e69f00", "#666666"]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222222") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def line(points: list[tuple[float, float]], colour: str, width: float) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def progress(title: str, curves: dict[str, list[int]]) -> str:
    """Each curve has the seconds after which each hundredth of the old instances was terminated."""
    hours = math.ceil(max(curve[-1] for curve in curves.values()) / 3600)

    def place(seconds: float, percent: float) -> tuple[float, float]:
        across, up = seconds / 3600 / hours, percent / 100
        return LEFT + across * (RIGHT - LEFT), BOTTOM - up * (BOTTOM - TOP)

    parts = [f"<title>{escape(title)}</title>", '<rect width="100%" height="100%" fill="white"/>']
    parts.append(text(LEFT, 24, f"Old instances terminated: {title}", "start"))
    parts.append(text((LEFT + RIGHT) / 2, HEIGHT - 12, "hours"))
    for percent in range(0, 101, 25):
        parts.append(line([place(0, percent), place(3600 * hours, percent)], "#dddddd", 1))
        parts.append(text(LEFT - 8, place(0, percent)[1] + 4, f"{percent}%", "end"))
    for hour in range(0, hours + 1, math.ceil(hours / 10)):
        parts.append(text(place(3600 * hour, 0)[0], BOTTOM + 18, str(hour)))
    for row, ((name, curve), colour) in enumerate(zip(curves.items(), COLOURS, strict=True)):
        points = [place(seconds, percent) for percent, seconds in enumerate([0, *curve])]
        parts.append(line(points, colour, 2.5))
        label = f"{name}: {curve[-1] / 3600:.1f} h"
        parts.append(text(RIGHT - 8, BOTTOM - 46 + 18 * row, label, "end", colour))
    frame = (
        f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="13"'
    )
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', *parts, "</svg>\n"])
