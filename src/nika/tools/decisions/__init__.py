"""Decision steps. Backends supply scores; `outputs` turns scores into answers."""
