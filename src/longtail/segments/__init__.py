"""What a graph's rows and an embedding's bags share, as both are segments."""
