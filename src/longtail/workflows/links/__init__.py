"""`train --task links`: learning which edges come next, and serving what was learnt."""
