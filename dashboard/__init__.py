"""The Streamlit dashboard. It only draws: the store is read, and judged, by the library."""
