"""From a routine to the routine of its derivative."""
