"""The label styles, fonts and file output that all plots share."""

import hashlib
import logging
import re
import warnings
from contextlib import suppress
from typing import Any

from matplotlib import colormaps, rcParams
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.text import Text

from graphemb.storage.files import PathLike, get_format_suffix, reserve_output_path

logger = logging.getLogger("graphemb")

# The palette's saturated colors come first. Its grays are reserved for "(other)".
_COLORS = [colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2)) if i // 2 != 7]
_MARKERS = "o^sDv"
_MAX_LABEL_LENGTH = 24


def format_label(text: str) -> str:
    """Return `text` on one line, truncated, with unprintable characters replaced."""
    text = re.sub(
        r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", "\ufffd", " ".join(text.split())
    )
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def get_label_style(label: str) -> dict[str, Any]:
    """Return a color and a marker that depend only on `label`, so that plots are comparable."""
    if label.isdecimal() and len(label) < 10:
        marker_index, color_index = divmod(int(label), len(_COLORS))
        return {"color": _COLORS[color_index], "marker": _MARKERS[marker_index % len(_MARKERS)]}
    hue, saturation, value, marker = hashlib.sha256(label.encode(errors="replace")).digest()[:4]
    color = hsv_to_rgb([hue / 256, 0.45 + 0.55 * saturation / 255, 0.5 + 0.48 * value / 255])
    return {"color": tuple(color), "marker": _MARKERS[marker % len(_MARKERS)]}


def _add_fallback_fonts(figure: Figure) -> None:
    """Add installed fonts as fallbacks for the characters that the default font lacks."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    missing_codepoints = {ord(character) for text in texts for character in text.get_text()}
    missing_codepoints -= get_font(findfont(FontProperties())).get_charmap().keys()
    families = list(rcParams["font.family"])
    for font in sorted(fontManager.ttflist, key=lambda font: font.fname):
        if missing_codepoints and font.style == "normal" and "Last Resort" not in font.name:
            with suppress(OSError, RuntimeError):  # The font was removed, or is a bitmap font.
                if covered := missing_codepoints & get_font(font.fname).get_charmap().keys():
                    families.append(font.name)
                    missing_codepoints -= covered
    for text in texts:
        text.set_fontfamily(families)
    if missing_codepoints:
        logger.info(
            "no installed font has %r; missing characters are drawn as boxes",
            chr(min(missing_codepoints)),
        )


def save_figure(figure: Figure, path: PathLike | None) -> Figure:
    """Write `figure` to `path`, unless that is None, and return it."""
    _add_fallback_fonts(figure)
    if path is not None:
        with reserve_output_path(path) as temporary_path, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            figure.savefig(temporary_path, format=get_format_suffix(path)[1:] or "png", dpi=150)
    return figure
