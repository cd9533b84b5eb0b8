"""The arrays that the plots draw, computed from a result alone. Nothing here loads Matplotlib."""
