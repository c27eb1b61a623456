"""What each task on nodes makes of its labels, and how it is scored. None of it needs torch."""
