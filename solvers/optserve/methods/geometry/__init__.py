"""Methods for the quadratic program over the simplex: balls, margins and support vector machines."""
