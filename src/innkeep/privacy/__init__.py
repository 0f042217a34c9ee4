"""Everything held about one user: listing it, exporting it and erasing it."""
