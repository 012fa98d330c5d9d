"""The README's chart: one bar for each workload, as a share of what its peer needs."""

from html import escape

from results import Comparison, figure

ROW, TOP, LEFT, FULL, WIDTH = 26, 40, 330, 200, 860


def draw(comparisons: list[Comparison]) -> str:
    height = TOP + ROW * len(comparisons) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" '
        'font-size="13" fill="#1f2328">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        f'<text x="{LEFT}" y="24" font-weight="bold">dlaunch (blue) beside its peer (grey); shorter is better</text>',
    ]
    for row, comparison in enumerate(comparisons):
        ratio = comparison.ratio()
        assert comparison.peer and ratio is not None
        y = TOP + ROW * row
        ours, theirs = (FULL * share / max(ratio, 1) for share in (ratio, 1))
        caption = (
            f"{figure(comparison.median())} against {figure(comparison.median(comparison.peer))} {comparison.unit}, "
            f"{comparison.peer}"
        )
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{escape(comparison.workload)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{max(ours, 1):.0f}" height="10" fill="#0969da"/>',
            f'<rect x="{LEFT}" y="{y + 11}" width="{theirs:.0f}" height="7" fill="#afb8c1"/>',
            f'<text x="{LEFT + FULL + 10}" y="{y + 14}">{escape(caption)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
