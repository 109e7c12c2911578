"""Plotly figures for the dashboard and the report. They read well on light and on dark."""
