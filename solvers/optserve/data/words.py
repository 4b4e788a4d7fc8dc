"""The words that a table's cell may hold in place of a number. They are matched in any case."""

# "None" and "-" are not here, since they are often a category and a zero.
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "\\n", "?", ".")
INFINITE_WORDS = ("inf", "+inf", "-inf", "infinity", "+infinity", "-infinity")
TRUTH_WORDS = {"false": 0.0, "true": 1.0}

# Stripped from both ends of every cell.
PADDING = " \t\xa0"
