"""The untrusted part: it proposes multipliers, splits and pairs for the checker to judge."""
