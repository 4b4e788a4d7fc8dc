"""Priorities, turns, and what work needs and workers have."""

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    pass
