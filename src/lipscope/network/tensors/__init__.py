"""Shaped tensors whose operations lay down flat layers. Every reader lowers its operators to these."""
