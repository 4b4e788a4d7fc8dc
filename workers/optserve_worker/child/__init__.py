"""The code that runs inside the solver process. It never touches the database."""
