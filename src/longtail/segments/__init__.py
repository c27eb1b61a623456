"""The one gather-and-reduce core. A graph's rows and an embedding's bags are both segments."""
