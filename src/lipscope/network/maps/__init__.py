"""Linear maps, each with its adjoint and a bound on its own rounding."""
