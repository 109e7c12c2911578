"""Long-lived Ray workers, on this machine or on a cluster. Ray is imported when they start."""
