"""Questions about stored sweeps, shared by pandas users, the command line and the dashboard."""
