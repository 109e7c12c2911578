"""Widgets whose value lives in the URL, so that a link brings back the view.

Streamlit's own binding drops a value that equals the default, and our defaults move: the latest
sweep is another one tomorrow.
"""

from collections.abc import Callable, Sequence
from typing import Any

import streamlit as st


def select(
    label: str,
    key: str,
    options: Sequence[str],
    default: str | None = None,
    show: Callable[[str], str] = str,
    **look: Any,
) -> str:
    value = _first([st.query_params.get(key), default], options)
    return str(st.selectbox(label, options, format_func=show, **_bound(key, value), **look))


def tabs(label: str, key: str, options: Sequence[str]) -> str:
    bound = _bound(key, _first([st.query_params.get(key)], options))
    return str(
        st.segmented_control(label, options, required=True, label_visibility="collapsed", **bound)
    )


def several(
    label: str,
    key: str,
    options: Sequence[str],
    default: Sequence[str],
    show: Callable[[str], str] = str,
) -> list[str]:
    given = st.query_params.get_all(key)
    value = [] if given == [""] else [v for v in given if v in options] or list(default)
    bound = _bound(key, value, lambda chosen: chosen or [""])
    return st.multiselect(label, options, format_func=show, **bound)


def text(label: str, key: str, example: str) -> str | None:
    bound = _bound(key, st.query_params.get(key, ""))
    return str(st.text_input(label, placeholder=f"e.g. {example}", **bound)).strip() or None


def number(label: str, key: str, highest: int, default: int) -> int:
    given = st.query_params.get(key, "")
    value = int(given) if given in map(str, range(highest + 1)) else default
    return int(st.number_input(label, 0, highest, width=160, **_bound(key, value)))


def switch(label: str, key: str, help: str) -> bool:
    """On by default."""
    bound = _bound(key, st.query_params.get(key) != "off", lambda on: "on" if on else "off")
    return st.toggle(label, help=help, **bound)


def open_trial(trial: int) -> None:
    st.query_params.update(page="Trial", trial=str(trial))


def _first(wishes: Sequence[str | None], options: Sequence[str]) -> str:
    return next((wish for wish in wishes if wish is not None and wish in options), options[0])


def _bound(key: str, value: Any, as_text: Callable[[Any], Any] = str) -> dict[str, Any]:
    # Setting it on every run would wipe what someone is typing when a live sweep updates.
    if key not in st.session_state or st.session_state[key] != value:
        st.session_state[key] = value

    def changed() -> None:
        st.query_params[key] = as_text(st.session_state[key])

    return {"key": key, "on_change": changed}
