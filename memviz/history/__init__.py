"""What a pool held over time, and at any moment whose events are kept."""
