"""Fingerprints of the prompt prefix, written beside each request."""

from cacheprobe.probe.recorder import Recorder

__all__ = ["Recorder"]
