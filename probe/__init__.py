"""Fingerprints of the prompt prefix, written beside each request."""
