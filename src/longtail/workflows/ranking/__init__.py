"""`longtail recommend` and `longtail similar`: each source's best destinations, without torch."""
