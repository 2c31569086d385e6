"""`memviz top`: what it shows, as lines of text, and the program that keeps them up to date."""
