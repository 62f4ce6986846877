"""Effort, errors, files and the resumable runner: what every other package stands on."""
