"""JAX: the totals of its pool, and its live arrays as samples show them."""
