"""Webhooks: sending them, and seeing how that went."""
