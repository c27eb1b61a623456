"""`longtail embed --method spectral`: vectors from the edges alone."""
