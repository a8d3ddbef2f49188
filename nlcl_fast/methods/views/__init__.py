"""From stored samples to a network's input. Methods ask for a kind of view, and never touch a pixel or a feature."""

from nlcl_fast.methods.views.base import Views
from nlcl_fast.methods.views.pictures import PictureViews
from nlcl_fast.methods.views.vectors import VectorViews

__all__ = ["PictureViews", "VectorViews", "Views"]
