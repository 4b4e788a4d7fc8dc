"""How processor time and peak memory grow when one side of a job is made ten times as large."""
