"""The studies' names, in a module that the command line can import at no cost."""

NAMES = (
    "pointwise",
    "isometry",
    "regimes",
    "direction",
    "width",
    "depth",
    "shallow",
    "far-field",
    "tessellation",
    "condition",
    "distortion",
    "cones",
    "injectivity",
)
