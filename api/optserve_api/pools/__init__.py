"""Pools: their workers and their queues."""
