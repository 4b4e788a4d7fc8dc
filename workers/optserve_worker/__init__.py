"""Workers: they claim work from the database and carry it out in a warm child process."""
