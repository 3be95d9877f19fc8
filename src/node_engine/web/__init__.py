"""The browser pages, in `static/`, and the work that Python does for them."""
