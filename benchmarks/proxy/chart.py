"""The manual's chart: one group of bars for each load, on a logarithmic axis."""

import math

_LEFT, _DECADE, _ROW, _GAP = 150, 130, 18, 14
_TITLE = "CPU as a ratio to a bare aiohttp relay (log scale; lower is better)"
_LOWEST, _TICKS = 0.1, (0.1, 1, 10, 100, 1000)


def svg(ratios):
    """`ratios` maps a load to each proxy's CPU as a ratio to the relay's."""

    def x_of(ratio):
        return round(_LEFT + _DECADE * math.log10(max(ratio, _LOWEST) / _LOWEST))

    shapes, y = [], 36
    for load, row in ratios.items():
        shapes.append(f'<text x="8" y="{y + 12}" font-weight="bold">{load}</text>')
        for name, ratio in sorted(row.items(), key=lambda item: item[1]):
            colour = "#0b6bcb" if name in ("turngate", "armed") else "#9aa5b1"
            shapes.append(f'<text x="{_LEFT - 6}" y="{y + 12}" text-anchor="end">{name}</text>')
            width = x_of(ratio) - _LEFT + 1
            shapes.append(f'<rect x="{_LEFT}" y="{y + 2}" width="{width}" height="13" fill="{colour}"/>')
            shapes.append(f'<text x="{x_of(ratio) + 6}" y="{y + 12}">{ratio:.3g}</text>')
            y += _ROW
        y += _GAP
    grid = [
        f'<path d="M{x_of(tick)} 32V{y - 8}" stroke="#dde2e7"/>'
        f'<text x="{x_of(tick)}" y="{y + 6}" text-anchor="middle">{tick}</text>'
        for tick in _TICKS
    ]
    size = f'width="{x_of(_TICKS[-1]) + 40}" height="{y + 16}"'
    title = f'<text x="8" y="20" font-size="14">{_TITLE}</text>'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([start, f'<rect {size} fill="#fff"/>', title, *grid, *shapes, "</svg>\n"])
