"""Code for segments: lists of rows to gather, in CSR form, as a graph's rows and bags both are."""
