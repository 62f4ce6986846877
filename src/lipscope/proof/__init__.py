"""The trusted part: every reported bound is computed here, in float64, allowing for rounding."""
