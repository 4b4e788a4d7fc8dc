"""Schemathesis against a real server, with real resources to work on."""
