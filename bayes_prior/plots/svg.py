"""Figures for a web page, made without pyplot or any global setting.

Matplotlib writes SVG text as text only under a global setting, which another thread would see. This
renderer always does, so labels are searchable, and the browser finds a font for any language.
"""

import io
import re

from matplotlib.backend_bases import FigureCanvasBase, GraphicsContextBase
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

_ANCHORS = {"left": (0.0, "start"), "center": (0.5, "middle"), "right": (1.0, "end")}
_UNMEASURED_CHARACTERS = re.compile("[^ -~¡-ſΑ-ω–…₀₁←→]")


class _TextRenderer(RendererSVG):
    def __init__(self, figure: Figure, stream: io.StringIO) -> None:
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        super().__init__(*figure.bbox.size, stream, metadata=no_metadata)

    def get_text_width_height_descent(
        self, s: str, prop: FontProperties, ismath: object
    ) -> tuple[float, float, float]:
        # The font may lack `_UNMEASURED_CHARACTERS`, so each is measured as the wide letter "W".
        return super().get_text_width_height_descent(
            _UNMEASURED_CHARACTERS.sub("W", s), prop, False
        )

    def draw_text(
        self,
        gc: GraphicsContextBase,
        x: float,
        y: float,
        s: str,
        prop: FontProperties,
        angle: float,
        ismath: object = False,
        mtext: Text | None = None,
    ) -> None:
        # Anchor the text at its alignment point, so that it stays aligned in the browser's font.
        fraction, anchor = _ANCHORS[
            mtext.get_horizontalalignment() if mtext and not angle else "center"
        ]
        if angle and mtext is not None and mtext.get_verticalalignment() == "top":
            fraction, anchor = _ANCHORS["right"]
        attributes = {
            "transform": f"translate({x:.1f} {y:.1f}) rotate({-angle:g})",
            "x": f"{fraction * self.get_text_width_height_descent(s, prop, False)[0]:.1f}",
            "text-anchor": anchor,
            "font-size": f"{prop.get_size_in_points():g}",
            "font-weight": str(prop.get_weight()),
        }
        self.writer.element("text", s, attrib=attributes)

    draw_tex = draw_text


class WebCanvas(FigureCanvasBase):
    """A canvas whose text is rendered by the browser."""

    def get_renderer(self) -> RendererSVG:
        return _TextRenderer(self.figure, io.StringIO())


def create_web_figure() -> Figure:
    figure = Figure(dpi=72, layout="constrained", frameon=False)
    WebCanvas(figure)
    return figure


def render_svg(figure: Figure, id_prefix: str) -> str:
    """Return `figure` as an `<svg>` element, with deterministic ids prefixed by `id_prefix`."""
    renderer = _TextRenderer(figure, stream := io.StringIO())
    figure.draw(renderer)
    renderer.finalize()
    text = stream.getvalue()
    body = text[text.index("<defs>") :]
    body = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"', "", body, flags=re.DOTALL)
    ids: dict[str, str] = {}

    def rename_id(match: re.Match[str]) -> str:
        return match[1] + ids.setdefault(match[2], f"{id_prefix}-{len(ids)}")

    def minify_tag(tag: re.Match[str]) -> str:
        rounded = re.sub(r"(\.\d\d)\d+", r"\1", " ".join(tag[0].split()))
        return re.sub(r'(\bid="|href="#|url\(#)(\w+)', rename_id, rounded)

    width, height = figure.bbox.size
    return f'<svg viewBox="0 0 {width:g} {height:g}">' + re.sub("<[^>]*>", minify_tag, body)
