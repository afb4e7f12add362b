"""Batches and replay."""
