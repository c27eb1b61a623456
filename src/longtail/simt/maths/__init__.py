"""The built-in functions, written in the language so that every target gives the same bits."""
