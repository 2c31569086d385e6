"""What a user sees in a notebook."""
