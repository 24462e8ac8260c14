"""The driver, which owns stopping, certificate, history and progress, and what builds on it."""
